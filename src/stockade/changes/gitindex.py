"""The gitlinks in a git index: the nested repositories that `git status` goes into."""

import os
import struct
from collections.abc import Iterator

_GITLINK = 0xE000
_AS_GIT_WRITES_IT = _GITLINK.to_bytes(4)


def _entries(data: bytes, at: int, count: int, hash_size: int) -> Iterator[tuple[bool, bytes, int]]:
    """Whether each is a gitlink, its name, and where it ends."""
    name = b""
    for _ in range(count):
        mode, flags = struct.unpack_from(f"!26xH{12 + hash_size}xH", data, at)
        start, kept = at + 42 + hash_size + (2 if flags & 0x4000 else 0), b""
        if data[7] == 4:  # a name is stored as how much to cut off the last one, and what to add
            cut = data[start] & 0x7F
            while data[start] & 0x80 and cut < len(data):
                start += 1
                cut = ((cut + 1) << 7) | data[start] & 0x7F
            start, kept = start + 1, name[: max(len(name) - cut, 0)]
        end = data.index(b"\0", start)
        name = kept + data[start:end]
        if min(len(name), 0xFFF) != flags & 0xFFF:
            raise ValueError("a name's length is wrong")
        at = end + 1 if data[7] == 4 else at + ((end - at + 8) & ~7)
        yield mode & 0xF000 == _GITLINK, name, at


def _check_blocks(data: bytes, entries: list[tuple[bool, bytes, int]], hash_size: int) -> None:
    """Git may read the entries in blocks, from a table of offsets. They must be the entries that we have read."""
    starts = [12, *(end for _, _, end in entries)]
    at, done, name = starts[-1], 0, b""
    while at + 8 + hash_size <= len(data):
        name, size = struct.unpack_from("!4sI", data, at)
        if name == b"EOIE" and int.from_bytes(data[at + 8 : at + 12]) != starts[-1]:
            raise ValueError("its extensions are out of place")
        for offset, count in struct.iter_unpack("!II", data[at + 12 : at + 8 + size]) if name == b"IEOT" else ():
            if offset != starts[done]:
                raise ValueError("its blocks are out of place")
            done += count
        at += 8 + size
    if data[-hash_size - 32 : -hash_size - 28] == b"EOIE" and name != b"EOIE":
        raise ValueError("its extensions are out of place")


def names(data: bytes, hash_size: int, every: bool = False) -> list[str]:
    """Of the gitlinks, or of `every` entry. In a split index an empty name stands for one in the shared part."""
    if data[:7] != b"DIRC\0\0\0":  # git refuses it too
        return []
    try:
        entries = list(_entries(data, 12, int.from_bytes(data[8:12]), hash_size))
        _check_blocks(data, entries, hash_size)
    except (struct.error, IndexError):
        raise ValueError("it is cut short") from None
    return [os.fsdecode(name) for is_link, name, _ in entries if is_link or every]


def surely_none(data: bytes) -> bool:
    """A quick look that holds for an index which git wrote."""
    return _AS_GIT_WRITES_IT not in data
