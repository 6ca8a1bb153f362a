"""The Linux half of a plan: the operations that the supervisor carries out, as data."""

from typing import NamedTuple

from stockade.util.text import matching

OURS = "/dev/.stockade"  # inside the namespaces tier: the one place that is always ours to fill


class Mount(NamedTuple):
    """An entry of the sandbox's file tree.

    bind: the host's `source`. empty: a read-only folder that only leads to other entries. private: a fresh, writable
    folder in memory. terminals: a fresh /dev/pts. append: a pipe that ends in the host's `source`.
    link: a link to `source`. folder: a plain folder.
    """

    kind: str
    path: str
    source: str = ""
    writable: bool = False
    layer: str = ""  # for bind and append: a folder whose `upper` takes the changes in place of `source`

    def __str__(self) -> str:
        source = f" <- {self.source}" if self.source not in ("", self.path) else ""
        return f"{self.kind} {self.path}{source}{' (for review)' if self.layer else ' (writable)' * self.writable}"


class Hide(NamedTuple):
    """The hide patterns of one folder, in order."""

    folder: str
    # A glob, whether it hides (else it is an exception), and whether it is one of the project profile's guesses.
    patterns: tuple[tuple[str, bool, bool], ...]
    spared: frozenset[str] = frozenset()

    def _last(self, names: list[str]) -> dict[str, int]:
        return {name: at for at, (glob, _, _) in enumerate(self.patterns) for name in matching(names, glob)}

    def matches(self, names: list[str]) -> dict[str, int]:
        """The names that are hidden, each with the position of the last pattern that matched it."""
        return {name: at for name, at in self._last(names).items() if self.patterns[at][1] and name not in self.spared}

    def exceptions(self, names: list[str]) -> list[str]:
        """Those that a pattern would hide, but for a later one."""
        hidden = {name for glob, hides, _ in self.patterns if hides for name in matching(names, glob)}
        return [name for name, at in self._last(list(hidden)).items() if not self.patterns[at][1]]


class LaunchSpec(NamedTuple):
    namespaces: bool
    abi: int
    network: str
    unix_sockets: bool
    rules: dict[str, int]  # Landlock: rights by path, as seen inside
    siblings: dict[str, int]  # the same, for entries beside a denied one; these may be gone by now
    mounts: tuple[Mount, ...] = ()  # parents first
    # "mask", "readonly", "pin" or "copy" (read-only, should its mount drop), and a path. Kept up while it runs.
    covers: tuple[tuple[str, str], ...] = ()
    stand_ins: tuple[tuple[str, bytes], ...] = ()  # what a masked file shows, if it can be opened
    object_folders: tuple[str, ...] = ()  # git's
    changeable: dict[str, bool] | None = None  # without mounts: where modes and times may be set, by the nearest path
    home: str = ""  # where the private one is, inside
    hides: tuple[Hide, ...] = ()
    placeholders: tuple[Mount, ...] = ()  # what grants need to show in the private HOME; paths relative to it
    anchors: tuple[Mount, ...] = ()  # those on the way to a cover, by their whole paths: no other run may move them
    shared_home: str | None = None  # on the host, if the command can move what other runs have mounted on there
    scratch: str | None = None  # a folder of the host to make first and remove afterwards
    memory: int = 0  # bytes
    processes: int = 0
    gateway: bool = False
    name_servers: tuple[str, ...] = ()
    observed: dict[str, int] | None = None  # to explain: the rights of each zone

    def describe(self) -> list[str]:
        lines = ["mounts:", *(f"  {mount}" for mount in self.mounts)] if self.mounts else []
        return lines + [f"  {action} {path}" for action, path in self.covers]

    @property
    def traced(self) -> bool:
        return bool(self.processes) or self.observed is not None


class StartMessage(NamedTuple):
    """What a supervisor is told to build."""

    spec: LaunchSpec
    caller: int
    terminal: bool = False  # make one
    controlling: bool = False  # and let /dev/tty open it
    streams: tuple[int, ...] = ()  # see `confine.ruleset`
