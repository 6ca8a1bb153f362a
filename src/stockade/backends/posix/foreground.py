"""Stands in for the command while it runs: passes on signals, job control, the terminal and logged output."""

import os
import select
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from stockade.backends.linux import wire
from stockade.backends.linux.host.launch import Command
from stockade.backends.linux.host.tiers import TierNotChosen
from stockade.cli.console import confirm, say
from stockade.plan.request import NULL
from stockade.policy.model import Settings
from stockade.runtime.session import Session
from stockade.system.libc import signal
from stockade.util.text import printable

if TYPE_CHECKING:
    from stockade.backends.posix.terminal import Terminal
    from stockade.backends.tee import Tee

Recorder = Callable[[str, bytes], None]
# A terminal sends these to a whole job, and so do we. The others go to the command alone, as `kill` would.
_TO_GROUP = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTSTP, signal.SIGCONT, signal.SIGWINCH)
_TO_COMMAND = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)


def _find_terminal() -> tuple[int, int] | None:
    """The user's terminal, if there is one: where to read keys, and where to show output."""
    ttys = [fd for fd in (1, 2) if os.isatty(fd)]
    if ttys and os.isatty(0):
        return 0, ttys[0]
    with suppress(OSError):
        ttys.append(os.open("/dev/tty", os.O_RDWR))
    if os.isatty(0):
        return 0, (ttys or [0])[0]
    return (ttys[-1], ttys[0]) if ttys else None


def _user_keeps(changes: list[str]) -> bool:
    """Asked only of someone who is there to answer. The command's terminal has been given back by then."""
    with suppress(OSError, KeyboardInterrupt):
        if os.isatty(0) and os.isatty(2) and os.tcgetpgrp(0) == os.getpgrp():
            heading = "these have changed during the run, and could run a program outside the sandbox:"
            say("\n  ".join([heading, *map(printable, changes)]))
            handlers = {
                each: signal.signal(each, signal.default_int_handler)
                for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
            }
            try:
                return confirm("keep them? Say yes only if you know that they are safe")
            finally:
                for each, handler in handlers.items():
                    signal.signal(each, handler)
    return False


def open_session(settings: Settings) -> tuple[Session, tuple[int, int] | None]:
    """And the user's terminal."""
    outer = _find_terminal()
    streams = tuple(fd for fd in (0, 1, 2) if fd or settings.stdin)
    start = partial(Session, settings, fork=True, terminal=bool(outer), streams=streams, say=say, keep=_user_keeps)
    try:
        return start(), outer
    except TierNotChosen as refusal:
        from stockade.cli import setup

        setup.choose(refusal)
    return start(), outer


def _is_null(fd: int) -> bool:
    return os.path.samestat(os.fstat(fd), os.stat(os.devnull))


def _noted(number: int, frame: object) -> None:
    """The wake-up descriptor has its number."""


class Foreground:
    def __init__(self, session: Session, outer: tuple[int, int] | None, record: Recorder | None) -> None:
        self._session = session
        self._terminal: Terminal | None = None
        self._has_terminal = False  # the command is the foreground job of its terminal
        self._told_to_stop = self._told_to_end = False
        unused = [0] * (not session.settings.stdin) + [fd for fd in range(3) if _is_null(fd) and not (fd and record)]
        self._fds = [NULL if fd in unused else fd for fd in range(3)]
        if outer:
            from stockade.backends.posix import terminal

            master, inner = session.running.terminal
            self._fds = [inner if os.isatty(fd) else fd for fd in self._fds]
            keyboard = outer[0] if session.settings.stdin else None
            self._terminal = terminal.Terminal(
                keyboard, outer[1], master, inner, lambda data: record and record("tty", data)
            )
        self._tee: Tee | None = None
        if record:
            from stockade.backends import tee

            self._tee = tee.Tee(self._fds, record)
        self._signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in _TO_GROUP + _TO_COMMAND:
            if signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, _noted)
        signal.signal(signal.SIGCHLD, lambda *_: session.running.resume())
        session.running.resume()

    def run(self, argv: list[str]) -> Command:
        """Run the command to its end, and close the session."""
        terminal = self._terminal
        try:
            self._has_terminal = bool(terminal and terminal.take())
            request = self._session.request(argv, [0, 1, 2])._replace(last=True, foreground=self._has_terminal)
            try:
                self._command = self._session.spawn(request, self._fds)
            finally:
                for fd in set(self._fds) - {0, 1, 2, NULL}:
                    os.close(fd)
            while self._command.returncode is None:
                self._wait()
        finally:
            try:
                self._session.running.close()
                while terminal and terminal.show():
                    pass
            finally:
                if terminal:
                    terminal.release()
                self._close()
        if self._tee:  # after a signal, a reader that has stalled is not waited for
            self._tee.finish(1 if self._told_to_end else None)
        return self._command

    def _close(self) -> None:
        """A signal must not cut the check of git's files short."""
        self._session.close()
        for number in _TO_GROUP + _TO_COMMAND:
            if signal.getsignal(number) is _noted:
                signal.signal(number, signal.SIG_DFL)

    def _wait(self) -> None:
        terminal = self._terminal
        reading = [self._signals, self._command.fileno()]
        writing, patience = [], None
        if terminal:
            reading.append(terminal.master)
            if terminal.has_input:
                writing.append(terminal.master)
            elif terminal.taken and terminal.keyboard is not None:
                reading.append(terminal.keyboard)
            elif terminal.waiting and not self._take():
                patience = 0.2  # a shell brings a running job to the foreground without a signal
            elif terminal.taken:
                return
        readable, writable, _ = select.select(reading, writing, [], patience)
        if terminal and writable:
            terminal.send_keys()
        for fd in readable:
            if fd == self._signals:
                for number in os.read(fd, 64):
                    if number != signal.SIGCHLD:
                        self._pass_on(number)
            elif fd == self._command.fileno():
                if number := self._command.update() or 0:
                    return self._stopped(number)
            elif terminal and fd == terminal.master:
                terminal.show()
            elif terminal and not terminal.read_keys():
                self._command.signal(signal.SIGHUP, group=True)
            elif terminal and self._command.finishing and terminal.has_interrupt:  # what it left may ignore the key
                self._command.signal(signal.SIGINT)

    def _take(self, asked: bool = False) -> bool:
        if not (self._terminal and self._terminal.take(asked)):
            return False
        self._terminal.resize()
        if not self._has_terminal:
            self._command.signal(wire.FOREGROUND)
            self._has_terminal = True
        return True

    def _pass_on(self, number: int) -> None:
        self._told_to_stop |= number == signal.SIGTSTP
        self._told_to_end |= number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
        if self._terminal and number == signal.SIGWINCH:
            self._terminal.resize()
            if self._has_terminal:  # its own terminal tells it
                return
        self._command.signal(number, group=number in _TO_GROUP)

    def _stopped(self, number: int) -> None:
        """Stop as the command did, so that the shell sees it, and carry both on afterwards."""
        terminal = self._terminal
        wants_terminal = number in (signal.SIGTTIN, signal.SIGTTOU)
        if not (terminal or self._told_to_stop):
            return
        if wants_terminal and terminal and terminal.in_foreground():
            if not self._take(asked=True):  # another run has the keys; we go on asking
                self._command.signal(wire.FOREGROUND)
        else:
            if terminal and wants_terminal:
                terminal.take(asked=True)
            whole_job = terminal and terminal.taken  # Ctrl-Z came to us as a key, so the rest of our job missed it
            if terminal:
                terminal.settle()
                terminal.release()
            number = number if wants_terminal else signal.SIGTSTP
            handler = signal.signal(number, signal.SIG_DFL)
            os.kill(0 if whole_job else os.getpid(), number)
            signal.signal(number, handler)
            self._told_to_stop = False
            if not self._take() and wants_terminal:
                select.select([], [], [], 0.1)  # the kernel does not stop an orphaned job, which would spin
        self._command.signal(signal.SIGCONT, group=True)
