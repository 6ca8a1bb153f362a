"""`stockade home`."""

import os
from contextlib import ExitStack

from stockade.cli import options
from stockade.cli.console import say
from stockade.guard import repos
from stockade.guard.mirror import store as mirrors
from stockade.home import logins
from stockade.home.mountpoints import keep_runs_out
from stockade.policy.expand import no_project
from stockade.policy.policy import build, working_folder
from stockade.system import replaced
from stockade.system.disk import Disk
from stockade.system.files import remove_tree
from stockade.system.libc import open_exact
from stockade.util import folders
from stockade.util.debug import suppress
from stockade.util.errors import StockadeError
from stockade.util.paths import inside
from stockade.util.text import printable


def _parser(action: str, usage: str, description: str) -> options.Parser:
    parser = options.Parser(f"home {action}", usage, description, "-p claude")
    parser.add_argument("-p", "--profile", metavar="NAME", default="project", help="default: project")
    return parser


def _home(profile: str) -> str:
    settings = build(profile=profile)
    if settings.home != "project":
        raise StockadeError(f'the {profile} profile keeps no private HOME. Name one that has home.keep = "project"')
    if not settings.project:
        raise StockadeError(no_project(working_folder()))
    return folders.lasting("home", profile, settings.project)


def _forget_login(shared: str, homes: list[str]) -> None:
    """The homes lose their copies too, or the next run would share one again."""
    for folder, _, names in os.walk(shared):
        for home in homes:
            # Runs never read a login through a link or from a folder, so those may stay.
            with suppress(FileNotFoundError, NotADirectoryError), ExitStack() as stack:
                if os.path.realpath(place := home + folder.removeprefix(shared)) == place:
                    stack.callback(os.close, held := open_exact(place))
                    for name in names:
                        with suppress(FileNotFoundError, IsADirectoryError):
                            os.unlink(name, dir_fd=held)
    remove_tree(shared)


def _reset_git(project: str) -> None:
    """With the hooks and settings that commands have kept in their own git folder."""
    options.repair()
    own = repos.outside(Disk(), project, ())
    for mirror in mirrors.every():
        if inside(mirror.path, project) or mirror.path == own:
            mirror.leave()
            notices = mirror.remove()
            done = (
                f"a run is using its copy of {mirror.path}, which stays"
                if notices is None
                else f"removed the runs' copy of {mirror.path}"
            )
            for line in *(notices or ()), done:
                say(printable(line))


def _path(argv: list[str]) -> None:
    parser = _parser("path", "[-p NAME]", "Print where this project's private HOME is kept. A sandbox wrote it.")
    print(_home(parser.parse_args(argv).profile))


def _reset(argv: list[str]) -> None:
    parser = _parser(
        "reset",
        "[-p NAME] [--login]",
        "Empty this project's private HOME, and its runs' own git folder. The profile's login stays.",
    )
    parser.add_argument("--login", action="store_true", help="also remove the login, for every project")
    parsed = parser.parse_args(argv)
    home, shared = _home(parsed.profile), folders.logins(parsed.profile)
    projects = os.path.dirname(os.path.dirname(home))
    signing_out = parsed.login and os.path.isdir(shared)
    homes = [f"{projects}/{name}/home" for name in os.listdir(projects)] if os.path.isdir(projects) else []
    homes = [each for each in homes if (signing_out or each == home) and os.path.isdir(each)]
    with ExitStack() as stack:
        for each in homes:
            try:
                keep_runs_out(each, stack)
            except BlockingIOError:
                raise StockadeError(f"a run is using {each}, so nothing was removed. End that run first") from None
        if home in homes:
            remove_tree(home)
            os.makedirs(home, 0o700, exist_ok=True)  # for a run that is waiting for the lock
            say(f"emptied {printable(home)}")
        else:
            say(f"this project has no HOME for the {parsed.profile} profile. Name another with -p")
        _reset_git(build(profile=parsed.profile).project or "")
        if signing_out:
            _forget_login(shared, homes)
            replaced.forget(logins.label(parsed.profile))
            say(f"removed the {parsed.profile} profile's login from every project")
        elif any(os.path.getsize(f"{folder}/{name}") for folder, _, names in os.walk(shared) for name in names):
            say("the login that projects share was kept. To remove it too: --login")


ACTIONS = {"path": _path, "reset": _reset}


def main(argv: list[str]) -> int:
    parser = options.Parser(
        "home", "(path | reset) [-p NAME]", "Show or empty this project's private HOME.", "reset -p claude"
    )
    parser.add_argument("action", choices=ACTIONS, help="each has its own --help")
    ACTIONS[parser.parse_args(argv[:1]).action](argv[1:])
    return 0
