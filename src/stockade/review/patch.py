"""A change in the format that `git apply` takes."""

import base64
import io
import os
import re
import string
import zlib
from collections.abc import Iterator
from typing import IO

from stockade.review import hunks
from stockade.review.layers import ABSENT, Change, Kind, State
from stockade.system import files

_LONGEST_TEXT = 16 << 20
_CHUNK = 1 << 18
_LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()
BINARY = b"GIT binary patch\n"


def _quoted(name: str) -> bytes:
    raw = os.fsencode(name)
    escaped = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%03o" % match[0][0], raw)
    return raw if escaped == raw and b" " not in raw else b'"%s"' % escaped


def _mode(state: State) -> bytes:
    return b"120000" if state.kind == Kind.LINK else b"100755" if state.mode & 0o100 else b"100644"


def _opened(path: str, state: State) -> IO[bytes]:
    if state.kind == Kind.FILE:
        return open(files.open_to_read(path), "rb")
    return io.BytesIO(files.link_text(path) if state.kind == Kind.LINK else b"")


def _text(path: str, state: State, with_nul: bool) -> bytes | None:
    """Return the content, or None if it is binary or too long to compare."""
    with _opened(path, state) as file:
        data = file.read(_LONGEST_TEXT + 1)
    return None if len(data) > _LONGEST_TEXT or (b"\0" in data and not with_nul) else data


def _base85(data: bytes) -> Iterator[bytes]:
    """Encode the data in lines of 52 bytes each, and a shorter last one."""
    most, text = len(_LENGTHS), base64.b85encode(data, pad=True)
    for at in range(0, len(data), most):
        yield b"%c%s\n" % (_LENGTHS[min(len(data) - at, most) - 1], text[at // 4 * 5 : (at + most) // 4 * 5])


def _binary(path: str, state: State) -> Iterator[bytes]:
    yield BINARY
    with _opened(path, state) as file:
        yield b"literal %d\n" % file.seek(0, os.SEEK_END)
        file.seek(0)
        packer, packed = zlib.compressobj(zlib.Z_BEST_SPEED), b""
        while chunk := file.read(_CHUNK):
            packed += packer.compress(chunk)
            whole = len(packed) - len(packed) % len(_LENGTHS)
            yield from _base85(packed[:whole])
            packed = packed[whole:]
        yield from _base85(packed + packer.flush())
    yield b"\n"


def _one(name: str, change: Change, old: State, new: State, as_text: bool) -> Iterator[bytes]:
    a, b = _quoted(f"a/{name}"), _quoted(f"b/{name}")
    yield b"diff --git %s %s\n" % (a, b)
    if ABSENT in (old, new):
        yield b"new file mode %s\n" % _mode(new) if old == ABSENT else b"deleted file mode %s\n" % _mode(old)
    elif _mode(old) != _mode(new):
        yield from (b"old mode %s\n" % _mode(old), b"new mode %s\n" % _mode(new))
    if old.digest == new.digest:
        return
    same = b" " + _mode(new) if ABSENT not in (old, new) and _mode(old) == _mode(new) else b""
    yield b"index %s..%s%s\n" % (old.digest.zfill(40).encode(), new.digest.zfill(40).encode(), same)
    before, after = _text(change.path, old, as_text), _text(change.source, new, as_text)
    if before is None or after is None:
        yield from _binary(change.source, new)
        return
    if before or after:
        yield b"--- %s\n" % (a if old != ABSENT else b"/dev/null")
        yield b"+++ %s\n" % (b if new != ABSENT else b"/dev/null")
    for line in hunks.lines(*(re.findall(rb"[^\n]*\n|[^\n]+", each) for each in (before, after))):
        yield from (line,) if line.endswith(b"\n") else (line + b"\n", b"\\ No newline at end of file\n")


def sections(name: str, change: Change, as_text: bool = False) -> list[Iterator[bytes]]:
    """Return the lines of each section for a change.

    A patch knows no folders, and of a mode only whether it is executable.
    """
    old, new = (each if each.kind in (Kind.FILE, Kind.LINK) else ABSENT for each in (change.old, change.new))
    if (old.kind, _mode(old), old.digest) == (new.kind, _mode(new), new.digest):
        return []
    if {old.kind, new.kind} == {Kind.FILE, Kind.LINK}:
        return [_one(name, change, old, ABSENT, as_text), _one(name, change, ABSENT, new, as_text)]
    return [_one(name, change, old, new, as_text)]
