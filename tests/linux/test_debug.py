"""STOCKADE_DEBUG=1: every process logs its steps and the errors that it passes over, and no secret."""

import os
import re
import sys
from pathlib import Path

import pytest
from support import SECRET, bare, ok, python, sh, until, write

from stockade.backends.linux.supervisor import log
from stockade.util import debug

LINE = re.compile(r"stockade debug \d+\.\d{4} (\w+)\[\d+\]: (.*)")
LIBRARY = """
import stockade, sys
tier, value, *command = sys.argv[1:]
policy = stockade.Policy.profile("project").extend(tier=tier)
print(stockade.run(command, policy=policy, env={"GIVEN": value}, capture_output=True, text=True).stdout, end="")
"""


@pytest.fixture(params=["command line", "library"])
def run(request, world, tier):
    def by_command_line(command):
        return world.run(command, "--env", f"GIVEN={SECRET}-given")

    def by_library(command):
        return bare([sys.executable, "-c", LIBRARY, tier, f"{SECRET}-given", *command])

    return by_library if request.param == "library" else by_command_line


@pytest.fixture
def debugging(monkeypatch):
    monkeypatch.setenv("STOCKADE_DEBUG", "1")


def test_every_process_logs_its_steps_and_no_secret(run, request, debugging):
    done = run(sh('echo "$GIVEN" "$1"', f"{SECRET}-argument"))
    assert ok(done) == f"{SECRET}-given {SECRET}-argument\n"
    lines = [LINE.fullmatch(line) for line in done.stderr.splitlines()]
    assert all(lines), done.stderr
    helpers = {"forkserver"} if request.node.callspec.params["run"] == "library" else set()
    assert {line[1] for line in lines} == {"caller", "supervisor", "init", *helpers}
    assert any(line[1] == "init" and line[2].endswith("ended with status 0") for line in lines)
    assert SECRET not in done.stderr


@pytest.mark.parametrize("value", [None, "0"])
def test_nothing_is_printed_without_the_variable(run, monkeypatch, value):
    monkeypatch.delenv("STOCKADE_DEBUG", raising=False)
    if value:
        monkeypatch.setenv("STOCKADE_DEBUG", value)
    done = run(["true"])
    assert (ok(done), done.stderr) == ("", "")


def test_an_error_that_a_helper_passes_over_is_logged(world, tier, debugging):
    world.fake("pidfd_open", "error=ENOSYS")
    done = world.run(["true"])
    ok(done)
    assert re.search(r"supervisor\[\d+\]: \S+:\d+ passed over OSError Function not implemented", done.stderr)


def test_a_secret_and_the_arguments_stay_out_with_a_gateway_and_explain(world, tier, debugging, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    write(world.project / "file")
    command = sh('cat "$1" "file/$1" "$2" 2> /dev/null; echo "$TOKEN"', SECRET, SECRET * 30)
    done = world.run(command, "--secret", "TOKEN=api.example.test", "--explain")
    assert ok(done).strip()
    assert "init[" in done.stderr
    assert SECRET not in done.stderr


def test_a_command_inherits_no_descriptor_for_the_log(run, debugging):
    code = "import os; print([fd for fd in range(1024) if os.path.exists(f'/proc/self/fd/{fd}')])"
    assert ok(run(python(code))) == "[0, 1, 2]\n"


def test_init_does_not_hold_the_callers_stderr(world, tier, debugging):
    # With PR_GET_DUMPABLE in that call's place, init stays dumpable, and we may list its descriptors.
    code = "import stockade.system.kernel as k, stockade.cli.main as m; k.PR_SET_DUMPABLE = 3; m.main()"
    world.launcher = [sys.executable, "-c", code]
    process = world.start(sh("echo ready; cat"))
    assert process.stdout.readline() == "ready\n"
    init = next(re.search(r"\[(\d+)\]", line)[1] for line in process.stderr if "started command" in line)
    stderr = os.readlink(f"/proc/self/fd/{process.stderr.fileno()}")
    # It has the command's own streams for a moment.
    until(lambda: stderr not in {os.path.basename(os.path.realpath(fd)) for fd in Path(f"/proc/{init}/fd").iterdir()})


def test_inits_lines_are_bounded_and_printable(monkeypatch, capfd):
    monkeypatch.setattr(debug, "ON", True)
    relay = log.InitLog(7)
    relay.add(b"\x1b[2J\nstockade debug 0.0000 caller[1]: forged \xff" + b"x" * 8000)
    for _ in range(11_000):
        relay.add(b"more")
    first, *others = capfd.readouterr().err.splitlines()
    assert LINE.fullmatch(first)[1] == "init" and first.isprintable() and len(first) < 600
    assert len(others) == 10_000 and "the rest is dropped" in others[-1]


def test_a_whole_command_line_in_place_of_a_program_stays_out(world, debugging):
    done = world.run([f"true --token {SECRET}"])
    assert done.returncode == 127 and not [
        line for line in done.stderr.splitlines() if LINE.match(line) and SECRET in line
    ]
