"""One command, as a backend is asked to start it."""

from typing import NamedTuple

NULL = -3  # in place of a descriptor: the sandbox's own null device, since root could change the mode of ours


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
