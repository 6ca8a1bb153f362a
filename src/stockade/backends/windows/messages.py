"""What the minifilter driver of agentsh and its client say to each other, and our answers to its questions. Pure."""

import ntpath
import struct
from collections.abc import Callable
from typing import NamedTuple

from stockade.plan.model import APPEND, DELETE, NO_FLAG, READ, WRITE, Denial, Flag, Plan
from stockade.util.paths import from_windows, inside, nearest

PORT, VERSION = "\\AgentshPort", 0x00010000
PING, FILE_CHECK, REGISTRY_CHECK, PONG, REGISTER, UNREGISTER, CONFIG = 0, 1, 2, 50, 100, 101, 104
_HEADER = struct.Struct("<IIQ")  # type, size, request
_BODIES = {
    PING: struct.Struct("<I4xQ"),  # version, timestamp
    PONG: struct.Struct("<I4xQ"),
    # Session, process, thread, operation, two numbers that we do not use, the name, and a second name.
    FILE_CHECK: struct.Struct("<Q5I1040s1040s4x"),
    REGISTRY_CHECK: struct.Struct("<Q5I1040s512s4x"),
    REGISTER: struct.Struct("<QI1040s4x"),  # session, process, workspace
    UNREGISTER: struct.Struct("<Q"),  # session
    CONFIG: struct.Struct("<5I4x"),  # as in `fail_closed`
}
_DECISION = struct.Struct("<II")  # whether it is denied, and how long the driver may remember that
LONGEST = _HEADER.size + _BODIES[FILE_CHECK].size
_FAIL_CLOSED, _TIMEOUT_MS, _MOST_FAILURES, _CACHE_ENTRIES, _CACHE_TIME = 1, 5000, 10, 4096, 1000
_CREATE, _READ, _WRITE, _DELETE, _RENAME = range(1, 6)  # on a key, only _CREATE has the same meaning
# For each operation on a file: the action, and the rights of which it needs one.
_FILE_OPERATIONS = {
    _CREATE: ("write", WRITE),
    _READ: ("read", READ),
    _WRITE: ("write", WRITE | APPEND),
    _DELETE: ("delete", DELETE),
    _RENAME: ("delete", DELETE),
}
_NOT_FILES = tuple(f"/device/{name}" for name in ("namedpipe", "mailslot", "null", "condrv", "afd"))


def _message(kind: int, *fields: object, request: int = 0) -> bytes:
    return _HEADER.pack(kind, _HEADER.size + _BODIES[kind].size, request) + _BODIES[kind].pack(*fields)


def connection_context(pid: int) -> bytes:
    return struct.pack("<II", VERSION, pid)


def fail_closed() -> bytes:
    return _message(CONFIG, _FAIL_CLOSED, _TIMEOUT_MS, _MOST_FAILURES, _CACHE_ENTRIES, _CACHE_TIME)


def register(session: int, pid: int, workspace: str) -> bytes:
    return _message(REGISTER, session, pid, workspace.encode("utf-16-le", "surrogatepass")[:1038])


def unregister(session: int) -> bytes:
    return _message(UNREGISTER, session)


def _text(raw: bytes) -> str:
    return raw.decode("utf-16-le", "surrogatepass").partition("\0")[0]


class Rules(NamedTuple):
    plan: Plan
    drives: dict[str, str]  # NT device, through `from_windows`: its letter and colon
    private: set[str]  # more that may be changed: the container's own folder, and files that are the command's streams
    keys: tuple[str, ...]  # those that may be changed, by NT name through `from_windows`
    key_exists: Callable[[str], bool]

    def _file(self, operation: int, name: str) -> Denial | None:
        action, needed = _FILE_OPERATIONS.get(operation, ("change", 0))
        key = from_windows(name)
        if needed and nearest(key, _NOT_FILES):
            return None
        if not (device := nearest(key, self.drives)) or ".." in key.split("/"):
            return Denial(action, name)
        path = self.drives[device] + name[len(device) :].partition(":")[0]  # a stream goes with its file
        if needed and (self.plan.rights(from_windows(path)) & needed or nearest(from_windows(path), self.private)):
            return None
        to_grant = ntpath.dirname(path) if operation == _CREATE else path
        return Denial(action, path, Flag(action, to_grant) if needed else NO_FLAG)

    def _key(self, operation: int, name: str) -> Denial | None:
        granted = any(inside(from_windows(name), key) for key in self.keys)
        # The driver also asks when a program opens a key with the call that could create it.
        if granted or (operation == _CREATE and self.key_exists(name)):
            return None
        return Denial("write", name)

    def answer(self, message: bytes, sessions: set[int]) -> tuple[bytes | None, Denial | None]:
        """The reply, if one is due. A question that is malformed, or about no command of ours, is denied."""
        kind, size, request = _HEADER.unpack(message[: _HEADER.size].ljust(_HEADER.size, b"\0"))
        if kind not in (PING, FILE_CHECK, REGISTRY_CHECK):
            return None, None
        whole = len(message) >= size == _HEADER.size + _BODIES[kind].size
        fields = _BODIES[kind].unpack_from(message, _HEADER.size) if whole else None
        if kind == PING:
            return _message(PONG, VERSION, fields[1] if fields else 0, request=request), None
        denial, known = None, bool(fields and fields[0] in sessions)
        if fields and known:
            operation, name, other = fields[3], _text(fields[6]), _text(fields[7])
            denial = self._key(operation, name) if kind == REGISTRY_CHECK else self._file(operation, name)
            denial = denial or (self._file(_CREATE, other) if kind == FILE_CHECK and other else None)
        decision = _DECISION.pack(bool(denial) or not known, _CACHE_TIME)
        return _HEADER.pack(kind, _HEADER.size + _DECISION.size, request) + decision, denial
