"""What `toolchains` stands for: the programs on PATH and their installations.

The folder above a `bin` is never granted whole, as it may be the home folder or hold a token. Its parts are.
"""

import os
from collections.abc import Container, Iterator

from stockade.policy.credentials import home_stores
from stockade.util import debug
from stockade.util.paths import Resolved, ancestors, inside, nearest, parent, resolve

_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin")
_PARTS = ("bin", "sbin", "lib", "lib64", "libexec", "include")
# An entry that marks a kind of installation, and the further parts that this kind needs.
_KINDS = {
    "include": ("share",),
    "pyvenv.cfg": ("pyvenv.cfg", "share"),
    "conda-meta": ("conda-meta", "share", "ssl"),
    "shims": ("shims", "versions", "version", "plugins", "installs", "pyenv.d", "rbenv.d"),  # pyenv and its kin
    "bin/go": ("src", "pkg", "go.env", "VERSION"),
    "bin/java": ("conf", "jmods", "release"),
    "bin/volta": ("tools",),
    "codex-package.json": ("codex-package.json", "codex-path", "codex-resources"),
}


def _installation(programs: str, home: str) -> list[str]:
    prefix = parent(programs)
    if os.path.basename(programs) not in _PROGRAM_FOLDERS or inside(home, prefix):
        return []
    parts = list(_PARTS)
    if prefix != f"{home}/.local":  # whose `share` is everyone's data
        parts += [part for mark, more in _KINDS.items() if os.path.exists(f"{prefix}/{mark}") for part in more]
    return [f"{prefix}/{part}" for part in parts]


class _Search:
    def __init__(self, home: str, granted: Container[str], hostile: Container[str]) -> None:
        self.home, self.granted, self.hostile = home, granted, hostile
        self.secrets = {f"{home}/{name}" for name in home_stores()}
        self.too_wide = {"/tmp", "/var/tmp", *(folder for secret in self.secrets for folder in ancestors(secret))}
        self.modes: dict[str, int] = {}
        self.seen: set[str] = set()

    def follow(self, path: str) -> Resolved | None:
        """Resolve `path`, unless a sandbox may have chosen where it leads, or it would show the home or a secret."""
        try:
            found = resolve(path, self.modes)
        except OSError as error:
            debug.passed_over(error)
            return None
        places = (found.real, *(link for link, _ in found.links))
        if found.kind not in ("file", "folder") or any(nearest(place, self.hostile) for place in places):
            return None
        return None if found.real in self.too_wide or nearest(found.real, self.secrets) else found

    def installation(self, programs: str) -> Iterator[Resolved]:
        if programs not in self.seen and not nearest(programs, self.granted):
            self.seen.add(programs)
            for part in _installation(programs, self.home):
                # Another project's sandbox may have written this installation, so its links stay within it.
                found = self.follow(part) if os.path.lexists(part) else None
                if found and inside(found.real, parent(programs)):
                    yield found

    def folder(self, entry: str) -> Iterator[Resolved]:
        found = self.follow(entry)
        if not found or found.kind != "folder":
            return
        if os.path.basename(found.real) not in (os.path.basename(entry.rstrip("/")), *_PROGRAM_FOLDERS):
            return  # a link to what does not look like programs
        yield found
        if not nearest(found.real, self.granted) and os.access(found.real, os.R_OK):
            yield from self.installation(found.real)
            with os.scandir(found.real) as entries:
                links = {os.readlink(e): e.path for e in entries if e.is_symlink()}
            for link in links.values():
                yield from self.program(link)

    def packages(self, program: str) -> Iterator[Resolved]:
        """Yield the outermost node_modules above a Node program, which loads its dependencies from all of them."""
        above, modules, _ = program.partition("/node_modules/")
        tree = f"{above}/node_modules"
        if modules and tree not in self.seen and not nearest(tree, self.granted):
            self.seen.add(tree)
            if found := self.follow(tree):
                yield found

    def program(self, link: str) -> Iterator[Resolved]:
        """Follow a link on PATH to a program installed elsewhere, as pipx, uv and npm make them."""
        found = self.follow(link)
        if found and found.kind == "file" and os.access(found.real, os.X_OK):
            yield found
            yield from self.packages(found.real)
            if parent(found.real) not in self.seen:
                yield from self.installation(parent(found.real))
                python = f"{parent(found.real)}/python"
                if os.path.islink(python):  # a virtual environment's interpreter
                    yield from self.program(python)


def find(environ: dict[str, str], home: str, granted: Container[str], hostile: Container[str]) -> list[Resolved]:
    """Find the toolchains. `granted` holds trees that need no search; `hostile`, those a sandbox may have written."""
    search = _Search(home, granted, hostile)
    data = environ.get("XDG_DATA_HOME") or f"{home}/.local/share"
    # Installations that are used without being on PATH.
    stores = (
        environ.get("UV_PYTHON_INSTALL_DIR") or f"{data}/uv/python",
        environ.get("RUSTUP_HOME") or f"{home}/.rustup",
    )
    entries = dict.fromkeys(entry for entry in environ.get("PATH", "").split(":") if entry.startswith("/"))
    found = list(filter(None, (search.follow(path) for path in stores if path.startswith("/"))))
    return found + [each for entry in entries for each in search.folder(entry)]
