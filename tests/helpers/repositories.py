"""Repositories for the tests of git."""

import os
import random
from pathlib import Path

from support import PATH, bare, git, missing, sh, write

IDENTITY = "[user]\n\tname = Pat Example\n\temail = pat@example.com\n[init]\n\tdefaultBranch = main\n"
LOCAL_SUBMODULES = '[protocol "file"]\n\tallow = always\n'
# For shell scripts, in which $RUN is a command that leaves a mark.
EVIL = (
    'evil() { git init -q "$1"; git -C "$1" commit -q --allow-empty -m x; git -C "$1" config core.fsmonitor "$RUN"; }\n'
)
HOOK = 'hook() { mkdir -p "$1"; h="$1/post-index-change"; printf "#!/bin/sh\\n$RUN\\n" > "$h"; chmod +x "$h"; }\n'


def make_repo(path, **files):
    for name, text in (files or {"a": "a\n"}).items():
        write(path / name, text)
    git("init", "-q", path)
    git("add", "-A", cwd=path)
    git("commit", "-qm", "first", cwd=path)
    return path


def add_submodule(world, top, name="lib"):
    source = make_repo(world.outside / "source")
    git("-c", "protocol.file.allow=always", "submodule", "-q", "add", source, name, cwd=top)
    git("commit", "-qm", "submodule", cwd=top)
    return top / name


def planting(world, script):
    return ["env", f"RUN=touch {world.outside}/mark", *sh(EVIL + HOOK + script)]


def marks(world, cwd):
    """Whether git outside runs what was planted."""
    mark = world.outside / "mark"
    mark.unlink(missing_ok=True)
    if (cwd / "sub/b").exists():
        os.utime(cwd / "sub/b", (0, random.randrange(1 << 30)))  # so that git writes the index
    bare(["git", "status"], cwd=cwd)
    return mark.exists()


def newer_git(monkeypatch):
    """Puts the git of scripts/install-git first on PATH."""
    folder = Path(os.environ.get("STOCKADE_TEST_GIT") or Path(__file__).parents[2] / ".newer-git")
    if not (folder / "bin/git").exists():
        missing("a git with reftables: scripts/install-git")
    monkeypatch.setenv("PATH", f"{folder}/bin:{PATH}")
