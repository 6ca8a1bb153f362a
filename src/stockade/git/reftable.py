"""Reading a reftable's refs and logs, and writing a small table. Its indexes are passed over."""

import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from stockade.git import varint

_DELETED, _OBJECT, _PEELED, _SYMBOLIC = range(4)  # kinds of ref; a log's entry is deleted, or else of kind 1
_REFS, _LOGS = b"r", b"g"
_HEADER = struct.Struct("!4sB3sQQ")  # magic, version, block_size, min_update_index, max_update_index
_POSITIONS = struct.Struct("!24xQ8x")  # in the footer; of the five, only log_position is set
_FOOTER = 44  # after a second copy of the header
_NEWEST_FIRST = (1 << 64) - 1

Logs = dict[tuple[str, int], bytes | None]  # by ref and update: the entry as it is stored, or None if it is deleted


class Table(NamedTuple):
    first: int  # the numbers of the updates that it holds
    last: int
    refs: dict[str, str | None]  # an object's id, or "ref: " and a name; None if it is deleted
    logs: Logs


def _skip_text(block: bytes, at: int) -> int:
    size, at = varint.read(block, at)
    return at + size


def _records(block: bytes, at: int, value_end: Callable[[int, int], int]) -> Iterator[tuple[bytes, int, bytes]]:
    """Yield each record's key, kind and value. `value_end` is given the kind, and where the value starts."""
    end = len(block) - 2 - 3 * int.from_bytes(block[-2:])  # after that come offsets for a binary search
    key = b""
    while at < end:
        shared, at = varint.read(block, at)
        size_and_kind, at = varint.read(block, at)
        size, kind = divmod(size_and_kind, 8)
        key, start = key[:shared] + block[at : at + size], at + size
        at = value_end(kind, start)
        yield key, kind, block[start:at]
    if at != end:
        raise ValueError("a block is cut short")


def _refs(block: bytes, at: int, hash_size: int) -> Iterator[tuple[str, str | None]]:
    def value_end(kind: int, start: int) -> int:
        if kind > _SYMBOLIC:
            raise ValueError("a ref is of an unknown kind")
        start = varint.read(block, start)[1]  # its update
        return _skip_text(block, start) if kind == _SYMBOLIC else start + kind * hash_size

    for name, kind, value in _records(block, at, value_end):
        value = value[varint.read(value, 0)[1] :]
        if kind == _SYMBOLIC:
            yield os.fsdecode(name), f"ref: {os.fsdecode(value[varint.read(value, 0)[1] :])}"
        else:
            yield os.fsdecode(name), value[:hash_size].hex() or None


def _logs(block: bytes, at: int, hash_size: int) -> Iterator[tuple[tuple[str, int], bytes | None]]:
    def value_end(kind: int, start: int) -> int:
        """Skip two ids, a name, an address, a time, its zone, and a message."""
        if kind == _DELETED:
            return start
        time = _skip_text(block, _skip_text(block, start + 2 * hash_size))
        return _skip_text(block, varint.read(block, time)[1] + 2)

    for key, _, value in _records(block, at, value_end):
        yield (os.fsdecode(key[:-9]), _NEWEST_FIRST - int.from_bytes(key[-8:])), value or None


def parse(data: bytes) -> Table:
    """Read a table, or raise ValueError."""
    try:
        magic, version, block_size, first, last = _HEADER.unpack_from(data)
        header = 24 if version == 1 else 28
        body, footer = data[: -header - _FOOTER], data[-header - _FOOTER :]
        if magic != b"REFT" or footer[:header] != data[:header] or zlib.crc32(footer[:-4]).to_bytes(4) != footer[-4:]:
            raise ValueError("it is no reftable")
        hash_size = 32 if data[24:header] == b"s256" else 20
        table = Table(first, last, {}, {})
        start, at = 0, header  # the first block counts the header as its own
        while body[at : at + 1] == _REFS:
            end = start + int.from_bytes(data[at + 1 : at + 4])
            if end <= at:
                raise ValueError("a block is cut short")
            table.refs.update(_refs(data[start:end], at + 4 - start, hash_size))
            start = at = max(start + int.from_bytes(block_size), end) if data[end] == 0 else end
        at = int.from_bytes(footer[header + 24 : header + 32]) or header
        while body[at : at + 1] == _LOGS:
            stream = zlib.decompressobj()
            table.logs.update(_logs(stream.decompress(body[at + 4 :], 1 << 24), 0, hash_size))
            if not stream.eof:
                raise ValueError("a block is cut short")
            at = len(body) - len(stream.unused_data)
    except (struct.error, IndexError, zlib.error):
        raise ValueError("it is cut short") from None
    return table


def _block(records: Iterable[tuple[bytes, int, bytes]], start: int) -> bytes:
    """Write a block's records, with `start` as the single offset for the binary search."""
    written = (b"\0" + varint.write(8 * len(key) + kind) + key + value for key, kind, value in sorted(records))
    return b"".join(written) + start.to_bytes(3) + (1).to_bytes(2)


def _ref_record(name: str, value: str | None) -> tuple[bytes, int, bytes]:
    if value and value.startswith("ref: "):
        target = os.fsencode(value.removeprefix("ref: "))
        return os.fsencode(name), _SYMBOLIC, b"\0" + varint.write(len(target)) + target
    return os.fsencode(name), _OBJECT if value else _DELETED, b"\0" + bytes.fromhex(value or "")


def write(table: Table, hash_size: int) -> bytes:
    """Write a table as one block of refs, of which there must be one at least, and one of logs."""
    hashing = b"" if hash_size == 20 else b"s256"
    start = 24 + len(hashing) + 4
    refs = _block((_ref_record(*each) for each in table.refs.items()), start)
    keyed = (
        (os.fsencode(ref) + b"\0" + (_NEWEST_FIRST - n).to_bytes(8), entry) for (ref, n), entry in table.logs.items()
    )
    logs = _block(((key, _OBJECT if entry else _DELETED, entry or b"") for key, entry in keyed), 4)
    packed = zlib.compress(logs)
    end = start + len(refs)
    size = max(end, 4 + len(logs), 4 + len(packed))
    if size >> 24:
        raise ValueError("too many refs changed at once")
    header = _HEADER.pack(b"REFT", 2 if hashing else 1, size.to_bytes(3), table.first, table.last) + hashing
    log_block = _LOGS + (4 + len(logs)).to_bytes(3) + packed if table.logs else b""
    footer = header + _POSITIONS.pack(end if table.logs else 0)
    return header + _REFS + end.to_bytes(3) + refs + log_block + footer + zlib.crc32(footer).to_bytes(4)
