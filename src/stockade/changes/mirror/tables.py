"""The refs of a repository that keeps them in reftables. A table never changes, and one list names those in use.

If one side has changed, its tables go to the other. If both have, the sandbox's changes become one more table.
"""

import os
import re
from collections.abc import Callable

from stockade.changes import reftable
from stockade.changes.mirror import refs
from stockade.changes.mirror.folder import Busy, Folder
from stockade.changes.mirror.pair import Pair, Step

_LIST = "tables.list"
_TABLE = re.compile(r"0x[0-9a-f]+-0x[0-9a-f]+-[0-9a-f]+\.(ref|log)")
_PSEUDO_REF = re.compile(r"[A-Z_]+")
_MAX_TABLE = 1 << 30


class _Stack:
    def __init__(self, git: Folder) -> None:
        self._folder = git / "reftable"
        self._status = self._folder.listing().get(_LIST)
        self.names = os.fsdecode(self._folder.read(_LIST) or b"").split()
        self.tables: dict[str, bytes] = {}
        self.refs: refs.Refs = {}
        self.last = 0

    def load(self) -> None:
        for name in self.names:
            if not _TABLE.fullmatch(name):
                raise ValueError(f"{self._folder.path(_LIST)} names {name}")
            if (data := self._folder.read(name, _MAX_TABLE)) is None:  # git has just merged it with others
                raise Busy(self._folder.path(name))
            self.add(name, data)

    def add(self, name: str, data: bytes) -> None:
        table = reftable.parse(data)
        if table.first <= self.last:
            raise ValueError(f"the tables of {self._folder.path()} are out of order")
        self.tables[name], self.last = data, table.last
        self.refs = {ref: value for ref, value in (self.refs | table.refs).items() if value}

    def take(self, tables: dict[str, bytes]) -> None:
        """Use these in place of its own."""
        folder, mode = self._folder, self._status.st_mode if self._status else 0o644
        new = [name for name, data in tables.items() if name not in self.names or self.tables[name] != data]
        try:
            for name in new:
                folder.replace(name, tables[name], folder.status(name), mode)
            folder.replace(_LIST, "".join(f"{name}\n" for name in tables).encode(), self._status, mode)
        except Busy:
            for name in set(new).difference(self.names):
                folder.remove(name)
            raise
        for name in set(self.names) - tables.keys():
            folder.remove(name)


def _ordinary(stack: _Stack) -> refs.Refs:
    return {name: value for name, value in stack.refs.items() if name == "HEAD" or not _PSEUDO_REF.fullmatch(name)}


def steps(pair: Pair, waits: Callable[[str], bool], exists: Callable[[str], bool], hash_size: int) -> list[Step]:
    host, inside = _Stack(pair.host), _Stack(pair.inside)
    if host.names == inside.names and pair.agreed.get("tables") == host.names:
        return []
    if "HEAD" in pair.on_inside and not inside.names:  # it is being removed, or made
        return []
    host.load()
    inside.load()
    agreed = pair.part("refs")
    updates = list(refs.updates(pair, agreed, _ordinary(host), _ordinary(inside)))
    outward = {each.name: each.value for each in updates if each.to_host}
    checked = {name: value for name, value in (_ordinary(host) | outward).items() if value}

    def apply() -> None:
        if any(waits(each.name) for each in updates):
            raise Busy(pair.host.path("index.lock"))
        for name, value in outward.items():
            if value and not value.startswith(refs.SYMBOLIC) and not exists(value):
                raise Busy(f"the object {value} that {name} names")
        intact = all(inside.tables.get(name, data) == data for name, data in host.tables.items())
        if pair.agreed.get("tables", []) == host.names and checked == _ordinary(inside) and intact:
            host.take(inside.tables)
            pair.agreed |= {"tables": inside.names, "refs": checked}
            return
        if outward:
            number = host.last + 1
            host.add(
                f"0x{number:012x}-0x{number:012x}-{os.urandom(4).hex()}.ref", reftable.write(outward, number, hash_size)
            )
            host.take(host.tables)
            pair.agreed["refs"] = _ordinary(inside)  # the host now has all of that, under one name or another
        for each in updates:
            refs.note_owner(pair, each)
            if each.notice:
                pair.during.tell(each.notice)
        inside.take(host.tables)
        pair.agreed |= {"tables": list(host.tables), "refs": _ordinary(host)}

    return [apply]
