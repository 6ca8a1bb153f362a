"""The client of a minifilter driver, if one is installed. It is a second layer, never the wall: the driver asks about
changes only, and allows everything while no client is connected."""

import ctypes
import msvcrt
import os
import string
import threading
from collections.abc import Callable
from contextlib import ExitStack

from stockade.backends.windows import constants as c
from stockade.backends.windows import messages
from stockade.backends.windows.acl import open_key
from stockade.backends.windows.spec import LaunchSpec
from stockade.backends.windows.win32 import MAX_TEXT, call, ctype, final_path, new, owned
from stockade.plan.model import Denial, Plan
from stockade.plan.request import NULL
from stockade.util.debug import suppress
from stockade.util.errors import reason
from stockade.util.paths import from_windows

_EXPLANATIONS = {
    c.ERROR_ACCESS_DENIED: "the driver is there, but only an administrator may use it",
    c.ERROR_CONNECTION_COUNT_LIMIT: "the driver is there, but another program is using it",
}
_NT_HIVES = {"HKLM": "\\REGISTRY\\MACHINE", "HKU": "\\REGISTRY\\USER", "HKCR": "\\REGISTRY\\MACHINE\\SOFTWARE\\Classes"}
_STORAGE = "_Classes\\Local Settings\\Software\\Microsoft\\Windows\\CurrentVersion\\AppContainer\\Storage"


def connect(stack: ExitStack) -> int:
    context, port = messages.connection_context(os.getpid()), new("HANDLE")
    call("FilterConnectCommunicationPort", messages.PORT, 0, context, len(context), None, port)
    return owned(stack, port.value)


def absence(error: OSError) -> str:
    connecting = error.filename == "FilterConnectCommunicationPort"
    return _EXPLANATIONS.get(error.winerror, "no driver is installed") if connecting else reason(error)


def _drives() -> dict[str, str]:
    found, text = {}, ctypes.create_unicode_buffer(MAX_TEXT)
    for letter in string.ascii_uppercase:
        with suppress(OSError):
            call("QueryDosDeviceW", f"{letter}:", text, MAX_TEXT)
            found[from_windows(text.value)] = f"{letter}:"
    return found


def _key_exists(name: str) -> bool:
    for hive, top in _NT_HIVES.items():
        if name.upper().startswith(f"{top}\\"):
            with suppress(OSError, ValueError), open_key(hive + name[len(top) :], c.READ_CONTROL):
                return True
    return False


def _rules(plan: Plan, spec: LaunchSpec, user: str) -> messages.Rules:
    hives = _NT_HIVES | {"HKCU": f"\\REGISTRY\\USER\\{user}"}
    writable = (grant.path.partition("\\") for grant in spec.grants if grant.kind == "key" and grant.changes)
    keys = [*(f"{hives[hive]}\\{rest}" for hive, _, rest in writable), f"{hives['HKCU']}{_STORAGE}\\{spec.name}"]
    package = os.path.join(os.environ.get("LOCALAPPDATA", spec.temp), "Packages", spec.name)
    return messages.Rules(plan, _drives(), {from_windows(package)}, tuple(map(from_windows, keys)), _key_exists)


class Minifilter:
    def __init__(
        self, plan: Plan, spec: LaunchSpec, user: str, on_denial: Callable[[Denial], None], stack: ExitStack
    ) -> None:
        self._port, self._on_denial = connect(stack), on_denial
        self._rules, self._sessions = _rules(plan, spec, user), set[int]()
        self._send(messages.fail_closed())
        self._waiting = new("OVERLAPPED")
        self._waiting.hEvent = owned(stack, call("CreateEventW", None, True, False, None))
        self.failure: str | None = None
        self._ending = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        stack.callback(self._stop)

    def _send(self, message: bytes) -> None:
        call("FilterSendMessage", self._port, message, len(message), None, 0, new("DWORD"))

    def register(self, pid: int, workspace: str, fds: list[int], stack: ExitStack) -> None:
        """Tell the driver of a process. It follows the descendants by itself."""
        for fd in set(fds) - {NULL}:
            with suppress(OSError):  # not a file
                self._rules.private.add(from_windows(final_path(msvcrt.get_osfhandle(fd))))
        session = int.from_bytes(os.urandom(8))
        self._sessions.add(session)
        self._send(messages.register(session, pid, workspace))
        stack.callback(self._unregister, session)

    def _unregister(self, session: int) -> None:
        with suppress(OSError):  # closing the port ends it too
            self._send(messages.unregister(session))

    def _receive(self) -> tuple[int, bytes]:
        header = ctype("FILTER_MESSAGE_HEADER")
        buffer = ctypes.create_string_buffer(ctypes.sizeof(header) + messages.LONGEST)
        try:
            call("FilterGetMessage", self._port, buffer, len(buffer), self._waiting)
        except OSError as error:
            if error.winerror != c.ERROR_IO_PENDING:
                raise
            call("GetOverlappedResult", self._port, self._waiting, new("DWORD"), True)
        return header.from_buffer(buffer).MessageId, buffer.raw[ctypes.sizeof(header) :]

    def _serve(self) -> None:
        try:
            while not self._ending:
                number, message = self._receive()
                reply, denial = self._rules.answer(message, self._sessions)
                if denial:
                    self._on_denial(denial)
                if reply:
                    with suppress(OSError):  # the driver has stopped waiting, and denies
                        reply = bytes(new("FILTER_REPLY_HEADER", 0, number)) + reply
                        call("FilterReplyMessage", self._port, reply, len(reply))
        except OSError as error:
            self.failure = None if self._ending else reason(error)

    def _stop(self) -> None:
        self._ending = True
        while self._thread.is_alive():  # it may be between two waits
            call("CancelIoEx", self._port, self._waiting)
            self._thread.join(0.02)
