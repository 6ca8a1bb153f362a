"""Refs and reflogs that are kept in reftables. A table never changes, and a list names those in use.

If one side has changed, its tables go to the other. If both have, the sandbox's changes become one more table.
"""

import os
import re
from collections.abc import Callable

from stockade.git import reftable
from stockade.guard.mirror import refs
from stockade.guard.mirror.folder import Busy, Folder
from stockade.guard.mirror.pair import Changed, Pair, Step, compare, digest, of_both

_LIST = "tables.list"
_TABLE = re.compile(r"0x[0-9a-f]+-0x[0-9a-f]+-[0-9a-f]+\.(ref|log)")
_PSEUDO_REF = re.compile(r"(?!HEAD$)[A-Z_]+")
_MAX_TABLE = 1 << 30


class _Stack:
    def __init__(self, git: Folder) -> None:
        self._folder = git / "reftable"
        self._status = self._folder.listing().get(_LIST)
        self.names = os.fsdecode(self._folder.read(_LIST) or b"").split()
        self.tables: dict[str, bytes] = {}
        self.refs: refs.Refs = {}  # without those such as ORIG_HEAD
        self.logs: dict[str, dict[int, bytes]] = {}  # by ref and update
        self.last = 0

    def load(self) -> None:
        for name in self.names:
            if not _TABLE.fullmatch(name):
                raise ValueError(f"{self._folder.path(_LIST)} names {name}")
            if (data := self._folder.read(name, _MAX_TABLE)) is None:  # git has just merged it with others
                raise Busy(self._folder.path(name))
            self._add(name, data)

    def _add(self, name: str, data: bytes) -> None:
        table = reftable.parse(data)
        if table.first <= self.last:
            raise ValueError(f"the tables of {self._folder.path()} are out of order")
        self.tables[name], self.last = data, table.last
        self.refs = {
            ref: value for ref, value in (self.refs | table.refs).items() if value and not _PSEUDO_REF.fullmatch(ref)
        }
        for (ref, number), entry in table.logs.items():
            if entry is None:
                self.logs.get(ref, {}).pop(number, None)
            else:
                self.logs.setdefault(ref, {})[number] = entry

    def log(self, ref: str) -> list[bytes]:
        return [entry for _, entry in sorted(self.logs.get(ref, {}).items())]

    def log_digests(self) -> dict[str, bytes | None]:
        return {ref: digest(b"".join(self.log(ref))) for ref, entries in self.logs.items() if entries}

    def append(self, changes: dict[str, str | None], logs: dict[str, list[bytes]], hash_size: int) -> None:
        """Make a table with these changes to refs, after which their logs are as given."""
        entries: reftable.Logs = {}
        first = last = self.last + 1
        for ref, wanted in logs.items():
            has = self.log(ref)
            if wanted[: len(has)] != has:
                entries |= {(ref, number): None for number in self.logs[ref]}
                has = []
            entries |= {(ref, number): entry for number, entry in enumerate(wanted[len(has) :], first)}
            last = max(last, first + len(wanted) - len(has))
        table = reftable.Table(first, last, changes or {"HEAD": self.refs["HEAD"]}, entries)
        self._add(f"0x{first:012x}-0x{last:012x}-{os.urandom(4).hex()}.ref", reftable.write(table, hash_size))

    def take(self, tables: dict[str, bytes]) -> None:
        """Use these tables in place of its own."""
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

    def summary(self) -> dict[str, object]:
        return {"tables": list(self.tables), "refs": dict(self.refs), "logs": self.log_digests()}


def _logs_for_host(pair: Pair, host: _Stack, inside: _Stack) -> dict[str, list[bytes]]:
    """Return the logs that the host should have. Stashes are the entries of a log, so none may be lost."""
    return {
        ref: inside.log(ref) if changed is Changed.INSIDE else of_both(host.log(ref), inside.log(ref))
        for ref, changed in compare(pair.part("logs"), host.log_digests(), inside.log_digests())
        if changed is not Changed.HOST and (ref == "HEAD" or refs.is_name(ref))
    }


def steps(pair: Pair, waits: Callable[[str], bool], exists: Callable[[str], bool], hash_size: int) -> list[Step]:
    host, inside = _Stack(pair.host), _Stack(pair.inside)
    if host.names == inside.names and pair.agreed.get("tables") == host.names:
        return []
    if "HEAD" in pair.on_inside and not inside.names:  # it is being removed, or made
        return []
    host.load()
    inside.load()
    updates = list(refs.updates(pair, pair.part("refs"), host.refs, inside.refs))
    outward = {each.name: each.value for each in updates if each.to_host}
    checked = {name: value for name, value in (host.refs | outward).items() if value}

    def apply() -> None:
        if any(waits(each.name) for each in updates):
            raise Busy(pair.host.path("index.lock"))
        for name, value in outward.items():
            if value and not value.startswith(refs.SYMBOLIC) and not exists(value):
                raise Busy(f"the object {value} that {name} names")
        intact = all(inside.tables.get(name, data) == data for name, data in host.tables.items())
        if pair.agreed.get("tables", []) == host.names and checked == inside.refs and intact:
            host.take(inside.tables)
            return pair.agreed.update(inside.summary())
        logs = _logs_for_host(pair, host, inside)
        if logs or outward:
            host.append(outward, logs, hash_size)
            host.take(host.tables)
            pair.agreed |= inside.summary() | {"tables": []}  # the host now has all of that, under one name or another
        for each in updates:
            if each.notice:
                pair.during.tell(each.notice)
        inside.take(host.tables)
        pair.agreed |= host.summary()

    return [apply]
