"""`stockade home`."""

from stockade.cli import options
from stockade.cli.console import say
from stockade.services import home


def _parser(action: str, usage: str, description: str) -> options.Parser:
    parser = options.Parser(f"home {action}", usage, description, "-p claude")
    parser.add_argument("-p", "--profile", metavar="NAME", default="project", help="default: project")
    return parser


def _path(argv: list[str]) -> None:
    parser = _parser("path", "[-p NAME]", "Print where this project's private HOME is kept. A sandbox wrote it.")
    print(home.path(parser.parse_args(argv).profile))


def _reset(argv: list[str]) -> None:
    parser = _parser(
        "reset",
        "[-p NAME] [--login]",
        "Empty this project's private HOME, and its runs' own git folder. The profile's login stays.",
    )
    parser.add_argument("--login", action="store_true", help="also remove the login, for every project")
    parsed = parser.parse_args(argv)
    home.reset(parsed.profile, say, with_login=parsed.login)


ACTIONS = {"path": _path, "reset": _reset}


def main(argv: list[str]) -> int:
    parser = options.Parser(
        "home", "(path | reset) [-p NAME]", "Show or empty this project's private HOME.", "reset -p claude"
    )
    parser.add_argument("action", choices=ACTIONS, help="each has its own --help")
    ACTIONS[parser.parse_args(argv[:1]).action](argv[1:])
    return 0
