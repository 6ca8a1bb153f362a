"""The host's own git, for the two jobs that need a pack read. It is given only what no sandbox can write."""

import os
from collections.abc import Callable

_TIMEOUT = 1800
_NO_PROGRAMS = ("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "protocol.allow=never")


def run(may_write: Callable[[str], bool], *args: str, stdin: bytes = b"") -> bytes:
    """Run git and return its output, or raise ValueError with its last words."""
    import shutil  # these are slow to load, and seldom needed
    import subprocess

    entries = (each for each in os.environ.get("PATH", os.defpath).split(":") if each.startswith("/"))
    found = (shutil.which("git", path=each) for each in entries if not may_write(os.path.realpath(each)))
    git = next((each for each in found if each and not may_write(os.path.realpath(each))), None)
    if not git:
        raise ValueError("git is not on PATH")
    env = {"PATH": os.defpath, "GIT_CONFIG_NOSYSTEM": "1", "GIT_NO_REPLACE_OBJECTS": "1", "GIT_NO_LAZY_FETCH": "1"}
    try:
        done = subprocess.run(
            [git, *_NO_PROGRAMS, *args],
            input=stdin,
            capture_output=True,
            cwd="/",
            env=env,
            timeout=_TIMEOUT,
            start_new_session=True,  # Ctrl-C is for the command
        )
    except subprocess.TimeoutExpired:
        raise ValueError("git did not finish") from None
    if done.returncode:
        raise ValueError(os.fsdecode(done.stderr).strip().rpartition("\n")[2][:200] or "git failed")
    return done.stdout
