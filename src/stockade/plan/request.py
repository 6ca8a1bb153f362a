"""One command, as a backend is asked to start it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from stockade.util import tokens

NULL = -3  # in place of a descriptor: the sandbox's own null device, since root could change the mode of ours
_MOST_PICKED = 5


class Request(NamedTuple):
    program: str
    argv: list[str]
    env: dict[str, str]
    search: str  # the PATH to find the program on
    cwd: str
    fds: list[int]  # the number that each descriptor gets
    timeout: float = 0
    umask: int = -1
    last: bool = False  # the sandbox ends with this command
    foreground: bool = False  # it gets the terminal
    hold: bool = False  # init waits for a message before it reaps, so that the caller can look the process up
    line: str = ""  # on Windows, the command line as the caller wrote it


def chosen(given: dict[str, str], reserved: Collection[str], *environs: Mapping[str, str]) -> dict[str, str]:
    """The variables of a caller's `env` that it means to pass, and has not merely copied from its own environment.

    If half of all that it has are there, they are a copy. Of a smaller part, the variables that look like secrets count
    only among a few that were picked by name. Its own value of a `reserved` name never counts. `environs` are its
    environment now and earlier.
    """
    copied = set()
    for environ in environs:
        same = {name for name, value in given.items() if environ.get(name) == value}
        copied |= same if 2 * len(same) >= len(environ) else same.intersection(reserved)
        if len(same) > _MOST_PICKED:
            copied |= {
                name
                for name in same
                if tokens.is_secret_name(name) or tokens.without_tokens(given[name]) != given[name]
            }
    return {name: value for name, value in given.items() if name not in copied}
