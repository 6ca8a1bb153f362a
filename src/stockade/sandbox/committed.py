"""Which of the project's .env files hold exactly what HEAD holds, and so are no secret from the sandbox.

A sandbox can write the repository, so git runs behind a wall of its own, where it can read the repository and not the
files. If it still prints a file's exact content, it knew it already. Whatever goes wrong leaves the file hidden.
"""

import os
from contextlib import ExitStack, suppress

from stockade.core.errors import StockadeError
from stockade.core.paths import parent
from stockade.linux.libc import open_exact
from stockade.linux.survey import Found
from stockade.policy.model import Rule, Settings
from stockade.sandbox.exchange import Exchange
from stockade.sandbox.session import NULL, Session

_MAX_FILE = 1 << 20
_MAX_INDEX = 1 << 20


def _read(path: str, most: int) -> bytes:
    with open(open_exact(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return file.read(most) or b""


def _git_folders(project: str) -> list[str]:
    folder = f"{project}/.git"
    if os.path.isdir(folder):
        return [folder]
    pointer = os.fsdecode(_read(folder, 4096)).removeprefix("gitdir: ").rstrip("\r\n")
    found = [os.path.realpath(os.path.join(project, pointer))]
    with suppress(FileNotFoundError):
        found.append(
            os.path.realpath(os.path.join(found[0], os.fsdecode(_read(f"{found[0]}/commondir", 4096)).strip()))
        )
    return found if all(os.path.isfile(f"{each}/HEAD") for each in found) else []


def _tracked(git: str, matches: list[Found]) -> list[Found]:
    """Saves starting git for the usual, untracked .env. A large, compressed (4) or split index tells nothing."""
    index = _read(f"{git}/index", _MAX_INDEX)
    if len(index) == _MAX_INDEX or index[7:8] == b"\4" or b"link\0\0" in index:
        return matches
    return [each for each in matches if os.fsencode(os.path.basename(each.real)) + b"\0" in index]


def _at_head(session: Session, git: str, name: str) -> bytes | None:
    request = session.request(["git", f"--git-dir={git}", "cat-file", "blob", f"HEAD:{name}"], [0, 1, 2])
    source, sink = os.pipe()
    with open(source, "rb", 0) as output:
        with open(sink, "wb") as writer:
            command = session.spawn(request._replace(cwd="/"), [NULL, writer.fileno(), NULL])
        exchange = Exchange(command, None, output, None, b"", _MAX_FILE)
        exchange.finish()
        command.close()
    return exchange.output(0) if command.returncode == 0 and not exchange.truncated else None


def committed(matches: list[Found], settings: Settings, fork: bool) -> list[Found]:
    same: list[Found] = []
    with suppress(OSError, ValueError, StockadeError), ExitStack() as stack:
        files = [
            each for each in matches if each.kind == "file" and not each.links and parent(each.real) == settings.project
        ]
        if not files or not (git := _git_folders(parent(files[0].real))) or not (files := _tracked(git[0], files)):
            return []
        rules = [Rule("read", path, "", "git") for path in git] + [
            Rule("deny", each.real, "", "git") for each in matches
        ]
        wall = Settings(access=tuple(rules), system_dirs=True, toolchains=True, inherit=False, timeout=5)
        session = Session(wall._replace(tier=settings.tier, project=settings.project), fork=fork)
        stack.callback(session.close)
        for each in files:
            content = _read(each.real, _MAX_FILE + 1)
            if len(content) <= _MAX_FILE and _at_head(session, git[0], os.path.basename(each.real)) == content:
                same.append(each)
    return same
