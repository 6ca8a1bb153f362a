"""Builds and tests a small project behind the wall, straight from this checkout. It leaves nothing behind."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("Stockade needs Python 3.11 or later.")

HERE = Path(__file__).resolve().parent
STOCKADE = [sys.executable, "-B", "-P", "-m", "stockade", "run"]

with tempfile.TemporaryDirectory() as top, socket.create_server(("127.0.0.1", 0)) as server:
    home = Path(top, "home")
    project = shutil.copytree(HERE / "wordcount", home / "wordcount")
    (home / ".ssh").mkdir()
    (home / ".ssh/id_demo").write_text("made up")
    env = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    env.update(HOME=str(home), DEMO_TOKEN="made up", PYTHONPATH=str(HERE.parent / "src"))
    env["PATH"] = f"{os.path.dirname(os.path.realpath(sys.executable))}:{env['PATH']}"
    snoop = ["python3", "snoop.py", str(home), str(server.getsockname()[1])]
    for title, command in (
        ("stockade run -- sh build", [*STOCKADE, "--", "sh", "build"]),
        ("python3 snoop.py", snoop),
        ("stockade run -q -- python3 snoop.py", [*STOCKADE, "-q", "--", *snoop]),
    ):
        print(f"\n$ {title}", flush=True)
        if status := subprocess.run(command, cwd=project, env=env).returncode:
            sys.exit(status)
