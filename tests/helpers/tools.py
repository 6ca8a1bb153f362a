"""Real toolchains, and a user who has no settings for them but those that a test makes."""

import os
from pathlib import Path

import pytest
from support import missing

TOP = Path(os.environ.get("STOCKADE_TEST_TOOLCHAINS") or Path(__file__).parents[2] / ".toolchains")
_OWN = (
    "NPM_",
    "YARN_",
    "COREPACK_",
    "GO",
    "CARGO_",
    "CONDA",
    "MAMBA",
    "MISE_",
    "JJ_",
    "HG",
    "JAVA_",
    "MAVEN_",
    "DOTNET_",
)


@pytest.fixture
def no_settings(world, monkeypatch):
    for name in [name for name in os.environ if name.upper().startswith(_OWN)]:
        monkeypatch.delenv(name)


def on_path(monkeypatch, *folders):
    monkeypatch.setenv("PATH", ":".join(map(str, (*folders, os.environ["PATH"]))))


def _installed(name, script):
    return TOP / name if (TOP / name / "conda-meta").exists() else missing(f"toolchains: run scripts/{script}")


@pytest.fixture
def toolchains(world, monkeypatch):
    """Puts mise and jj on PATH."""
    on_path(monkeypatch, (folder := _installed("few", "install-toolchains")) / "bin")
    monkeypatch.setenv("MISE_OFFLINE", "1")
    return folder


@pytest.fixture
def more_toolchains(world, monkeypatch):
    """Puts Go, Rust, .NET and others at the end of PATH."""
    folder = _installed("more", "install-more-toolchains")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{folder}/bin")
    return folder
