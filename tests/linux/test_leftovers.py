"""What a command leaves running: it finishes, stays, or dies with that command and no other."""

import asyncio
import gzip
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from calls import TEXT, mark
from screens import Screen
from support import PYTHON, children, need, ok, only, processes_with, python, sh, until

import stockade

NUMBERS = "".join(f"{n}\n" for n in range(1, 900_001))
WAIT = 5  # s, the longest for what is finishing


@pytest.fixture
def box(world, tier):
    with stockade.Sandbox(world.policy()) as made:
        yield made


@pytest.fixture(params=["command line", "traced", "run", "Sandbox", "popen", "AsyncSandbox"])
def bash(request, world, tier):
    """Runs a script in each way that there is, and returns its output."""

    async def awaited(argv):
        async with stockade.AsyncSandbox(world.policy()) as box:
            return ok(await box.run(argv, **TEXT))

    def run(script):
        argv = [need("bash"), "-c", script]
        if request.param in ("command line", "traced"):
            return ok(world.run(argv, *["--processes", "20"] * (request.param == "traced")))
        if request.param == "run":
            return ok(stockade.run(argv, policy=world.policy(), **TEXT))
        if request.param == "AsyncSandbox":
            return asyncio.run(awaited(argv))
        with stockade.Sandbox(world.policy()) as box:
            if request.param == "popen":
                return box.popen(argv, stdout=subprocess.PIPE, text=True).communicate()[0]
            return ok(box.run(argv, **TEXT))

    return run


def test_filters_finish(bash):
    assert bash("exec > >(sleep 0.5; tee log); seq 3") == Path("log").read_text() == "1\n2\n3\n"
    bash("seq 900000 > >(gzip | cat > z.gz)")
    assert gzip.decompress(Path("z.gz").read_bytes()).decode() == NUMBERS


def test_work_in_the_background_finishes(world, tier):
    busy = "import os, time\nend = time.time() + 0.5\nwhile time.time() < end: os.chmod('.', 0o755)\nopen('done', 'w')"
    done = world.run(sh('"$@" &', *python(busy)))
    assert (ok(done), done.stderr, Path("done").exists()) == ("", "", True)


def test_a_filter_finishes_though_an_idle_process_holds_its_input(world, tier):
    done = world.run([need("bash"), "-c", "exec > >(gzip > z.gz); sleep 600 & seq 900000"])
    assert (ok(done), done.stderr) == ("", "stockade: killed what the command left running: sleep\n")
    assert gzip.decompress(Path("z.gz").read_bytes()).decode() == NUMBERS


def test_idle_processes_and_daemons_cost_no_wait_and_are_named(world, tier):
    os.symlink(need("sleep"), "a\x1b[2Jb")
    script = "exec 3<&0; sleep 600 <&3 & sleep 600 & ./a* 600 & setsid yes > /dev/null & sleep 0.2"
    done = stockade.run(sh(script), policy=world.policy(), input="", **TEXT)
    assert done.duration < WAIT
    assert done.notices == ("killed what the command left running: sleep (2), a\\x1b[2Jb, yes",)


def test_the_wait_is_bounded(world, tier):
    done = world.run(sh("yes > /dev/null & exit 3"))
    assert (done.returncode, done.stderr) == (3, "stockade: killed what the command left running: yes\n")
    done = stockade.run(sh("echo | sleep 600 &"), policy=world.policy(), timeout=1)
    assert (done.returncode, done.limit, len(done.notices), done.duration < WAIT) == (0, None, 1, True)


@pytest.mark.parametrize("by", ["signal", "key"])
def test_the_user_can_cut_the_wait_short(world, tier, by):
    screen = Screen(world, world.argv(sh("echo | sleep 600 & echo ending")))
    screen.expect("ending")
    began = time.monotonic()
    time.sleep(0.5)
    screen.type("\x03") if by == "key" else screen.process.terminate()
    screen.expect("left running: sleep")
    assert (screen.process.wait(20), time.monotonic() - began < WAIT - 1) == (0, True)


@pytest.mark.parametrize("by", ["timeout", "kill", "cancel"])
def test_a_kill_reaches_all_that_the_command_started_and_nothing_else(world, tier, by):
    doomed, spared = mark(), mark()
    scatter = "(setsid sleep $1 &); (env -i setsid sh -c 'sleep $0 &' $1 &); timeout 600 sleep $1"

    def started():
        until(lambda: len(processes_with(f"sleep\0{doomed}")) == 4)

    async def main():
        async with stockade.AsyncSandbox(world.policy()) as outer:
            box = outer._box
            box.run(sh(f"{scatter} &", spared))
            other = box.popen(sh(f"{scatter}; :", spared))
            if by == "timeout":
                assert box.run(sh(f"{scatter}; :", doomed), timeout=1).limit == "timeout"
            elif by == "kill":
                process = box.popen(sh(f"{scatter}; :", doomed))
                started()
                process.kill()
                process.wait()
            else:
                task = asyncio.create_task(outer.run(sh(f"{scatter}; :", doomed)))
                await asyncio.to_thread(started)
                task.cancel()
                await asyncio.wait([task])
            assert not processes_with(doomed)
            until(lambda: len(processes_with(f"sleep\0{spared}")) == 8)
            assert other.poll() is None

    asyncio.run(main())


@only("namespaces")
def test_a_server_that_a_command_left_goes_on_working(box):
    fetch = python("import urllib.request as r; print(r.urlopen('http://localhost:8000').status)")
    start = sh(f'{PYTHON} -m http.server & until "$@"; do sleep 0.1; done', *fetch)
    assert "200" in ok(box.run(start, timeout=60, **TEXT))
    assert [ok(box.run(fetch, **TEXT)) for _ in range(3)] == ["200\n"] * 3


@pytest.mark.parametrize("how", ["run", "popen"])
def test_later_output_is_dropped_and_its_pipes_go_with_their_writers(box, how):
    probe = box.popen(["sleep", "600"])
    init = int(Path(f"/proc/{probe.pid}/stat").read_text().split()[3])
    supervisor = int(Path(f"/proc/{init}/stat").read_text().split()[3])

    def held():
        return [len(os.listdir(f"/proc/{each}")) for each in (f"{supervisor}/fd", "self/fd", "self/task")]

    box.run(["sleep", "0.5"])  # by then the caller has all its own
    os.mkfifo("go")
    script, before = sh("(read line < go; seq 900000 && seq 900000 >&2 && touch done) &"), held()
    if how == "run":
        box.run(script, **TEXT)
    else:
        with box.popen(script, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            process.wait()
        del process
    Path("go").write_text("\n")
    until(Path("done").exists)
    until(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))


@pytest.mark.parametrize("flags", [(), ("--processes", "9")], ids=str)
def test_a_stopped_supervisor_holds_up_no_end(world, tier, flags):
    for last, status in ("sleep 600", 124), ("exit 3", 3):
        process = world.start(sh(f"echo; read line; {last}"), "--timeout", "3", *flags)
        process.stdout.readline()
        (supervisor,) = children(process.pid)
        os.kill(supervisor, signal.SIGSTOP)
        process.communicate("\n", timeout=20)
        assert process.returncode == status


@pytest.mark.parametrize("orphan", [False, True])
def test_a_stopped_supervisor_holds_up_no_call(world, tier, orphan):
    with stockade.Sandbox(world.policy(processes=9, memory=128)) as box:
        supervisor = box._session.instance._running._supervisor
        process = box.popen(["sleep", "600"], timeout=2)
        if orphan:
            os.kill(int(Path(f"/proc/{supervisor}/stat").read_text().split()[3]), signal.SIGKILL)
        os.kill(supervisor, signal.SIGSTOP)
        assert (process.wait(20), process.limit) == (-9, "timeout")
        if not orphan:
            os.kill(supervisor, signal.SIGSTOP)
            assert box.run(python("import time; x = b'x' * (300 << 20); time.sleep(20)")).limit == "memory"
        os.kill(supervisor, signal.SIGSTOP)
