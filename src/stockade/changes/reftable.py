"""Reading the refs of a reftable, and writing a table of refs. Its logs and indexes are passed over."""

import os
import struct
import zlib

from stockade.changes import varint
from stockade.core.record import Record

_DELETED, _OBJECT, _PEELED, _SYMBOLIC = range(4)
_REFS = b"r"
_FOOTER = 44  # after a second copy of the header


class Table(Record):
    first: int  # the numbers of the updates that it holds
    last: int
    refs: dict[str, str | None]  # an object's id, or "ref: " and a name; None if it is deleted


def _block(data: bytes, at: int, end: int, hash_size: int) -> dict[str, str | None]:
    refs: dict[str, str | None] = {}
    end -= 2 + 3 * int.from_bytes(data[end - 2 : end])  # the offsets for a binary search
    name = b""
    while at < end:
        shared, at = varint.read(data, at)
        size_and_kind, at = varint.read(data, at)
        size, kind = divmod(size_and_kind, 8)
        name = name[:shared] + data[at : at + size]
        at = varint.read(data, at + size)[1]
        value = None
        if kind == _SYMBOLIC:
            size, at = varint.read(data, at)
            value, at = f"ref: {os.fsdecode(data[at : at + size])}", at + size
        elif kind in (_OBJECT, _PEELED):
            value, at = data[at : at + hash_size].hex(), at + kind * hash_size
        elif kind != _DELETED:
            raise ValueError("a ref is of an unknown kind")
        refs[os.fsdecode(name)] = value
    if at != end:
        raise ValueError("a block is cut short")
    return refs


def parse(data: bytes) -> Table:
    """Raises ValueError."""
    try:
        magic, version, first, last = struct.unpack_from("!4sB3xQQ", data)
        header = 24 if version == 1 else 28
        footer = data[-header - _FOOTER :]
        if magic != b"REFT" or footer[:header] != data[:header] or zlib.crc32(footer[:-4]).to_bytes(4) != footer[-4:]:
            raise ValueError("it is no reftable")
        hash_size = 32 if data[24:header] == b"s256" else 20
        refs: dict[str, str | None] = {}
        start, at = 0, header  # the first block counts the header as its own
        while at < len(data) - len(footer) and data[at : at + 1] == _REFS:
            if (end := start + int.from_bytes(data[at + 1 : at + 4])) <= at:
                raise ValueError("a block is cut short")
            refs |= _block(data, at + 4, end, hash_size)
            start = at = max(start + int.from_bytes(data[5:8]), end) if data[end] == 0 else end
    except (struct.error, IndexError):
        raise ValueError("it is cut short") from None
    return Table(first, last, refs)


def write(refs: dict[str, str | None], number: int, hash_size: int) -> bytes:
    """One update, in one block."""
    records = []
    for name, value in sorted((os.fsencode(name), value) for name, value in refs.items()):
        if value and value.startswith("ref: "):
            kind, body = _SYMBOLIC, varint.write(len(target := os.fsencode(value[5:]))) + target
        else:
            kind, body = (_OBJECT, bytes.fromhex(value)) if value else (_DELETED, b"")
        records.append(b"\0" + varint.write(8 * len(name) + kind) + name + b"\0" + body)
    hashing = b"" if hash_size == 20 else b"s256"
    start = 24 + len(hashing) + 4
    block = b"".join(records) + start.to_bytes(3) + (1).to_bytes(2)
    if (size := start + len(block)) >> 24:
        raise ValueError("too many refs changed at once")
    header = b"REFT" + bytes([2 if hashing else 1]) + size.to_bytes(3) + struct.pack("!QQ", number, number) + hashing
    footer = header + bytes(_FOOTER - 4)
    return header + _REFS + size.to_bytes(3) + block + footer + zlib.crc32(footer).to_bytes(4)
