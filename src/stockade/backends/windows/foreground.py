"""Stands in for the command on Windows. It shares our console, so keys and Ctrl-C reach it without us."""

import os
import signal
from collections.abc import Callable
from fnmatch import fnmatch

from stockade.backends import Command, Session
from stockade.backends.tee import Tee
from stockade.backends.windows import commandline
from stockade.plan.request import NULL
from stockade.policy.model import Rule, Settings
from stockade.util import folders
from stockade.util.paths import from_windows, inside


def as_sandy(settings: Settings, program: str) -> Settings:
    """Sandy lets a program read its own folder. We stop short of the user's profile."""
    try:
        found = commandline.find(program, os.environ.get("PATH", ""), os.getcwd(), os.path.isfile)
    except FileNotFoundError:
        return settings
    folder = os.path.dirname(found)
    hides = any(rule.key == "hide" and fnmatch(folder, rule.path) for rule in settings.access)  # a grant would lift it
    if hides or inside(from_windows(folders.home()), from_windows(os.path.realpath(folder))):
        return settings
    return settings._replace(access=(*settings.access, Rule("read", folder, "-", "the program's folder")))


def open_session(settings: Settings) -> tuple[Session, None]:
    return Session(settings, fork=True), None


class Foreground:
    def __init__(self, session: Session, outer: None, record: Callable[[str, bytes], None] | None) -> None:
        self._session = session
        self._fds = [0 if session.settings.stdin else NULL, 1, 2]
        self._tee = Tee(self._fds, record) if record else None
        for number in signal.SIGINT, signal.SIGBREAK:  # the command decides what they mean
            signal.signal(number, lambda number, frame: None)

    def run(self, argv: list[str]) -> Command:
        """Run the command to its end, and close the session."""
        try:
            try:
                command = self._session.spawn(self._session.request(argv, [0, 1, 2]), self._fds)
            finally:
                for fd in set(self._fds) - {0, 1, 2, NULL}:
                    os.close(fd)
            command.wait(None)
        finally:
            self._session.close()
        if self._tee:
            self._tee.finish(None)
        return command
