"""The folder, the interpreter and the base policy that the probes on Linux share."""

import os
import sys
from pathlib import Path

from stockade import backends
from stockade.api.sandbox import Sandbox
from stockade.policy.policy import Policy
from stockade.services.verify.outcome import Prober

_ABI_WITH_SCOPES = 6
_PYTHON = os.path.realpath(sys.executable)


def _python_needs() -> list[Path]:
    """The interpreter, its library and the shared objects beside those that it has loaded."""
    maps = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    folders = {os.path.dirname(path) for path in maps if ".so" in path and os.path.exists(path)}
    # The loader's own path may lead through links.
    loaders = [*Path("/").glob("lib*/ld-*.so*"), *Path("/etc").glob("ld.so.cache")]
    return [*map(Path, (_PYTHON, os.path.dirname(os.__file__), *folders)), *loaders]


class Fixture(Prober):
    def __init__(self, folder: str, tier: str) -> None:
        self.folder = Path(folder)
        self.python = _python_needs()
        super().__init__([_PYTHON, "-I", "-S", "-B", "-c", Path(__file__).with_name("probe.py").read_text()])
        self.bare = Policy.parse("", root=self.make("project")).extend(read=self.python, tier=tier)
        with Sandbox(self.bare) as box:
            self.tier = box.tier
        found = backends.current().capabilities()
        self.enforces, self.scopes_signals = found["enforces"], found["landlock_abi"] >= _ABI_WITH_SCOPES
        self.bare = self.bare.extend(tier=self.tier)
        self.base = Policy(self.bare._settings._replace(system_dirs=True))

    def make(self, name: str) -> Path:
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        return self.folder / name
