"""Limits hold over the whole tree, and are named when they stop a run."""

import os
from pathlib import Path

import pytest
from support import bare, git, need, ok, only, python, sh, until, write

import stockade

HOLD = """
import os, sys, time
count, megabytes = map(int, sys.argv[1:])
for _ in range(count):
    if not os.fork():
        os.setsid()
        held = b"x" * (megabytes << 20)
        time.sleep(2)
        os._exit(0)
assert not sum(os.wait()[1] for _ in range(count))
print("held")
"""
FORK = """
import os, subprocess, threading, time
threads = [threading.Thread(target=time.sleep, args=[60], daemon=True) for _ in range(30)]
for thread in threads: thread.start()
def fill():
    children = []
    try:
        while len(children) < 6: children.append(subprocess.Popen(["sleep", "60"]))
    except BlockingIOError: pass
    print(len(children))
    for child in children: child.kill(); child.wait()
fill(); fill()
"""


def test_timeout(world, tier):
    done = world.run(sh("trap '' TERM; echo so far; kill -STOP $$"), "--timeout", "2")
    assert (done.returncode, done.stdout) == (124, "so far\n")
    assert "timeout of 2 s" in done.stderr


def test_memory_for_one_process(world, tier):
    ok(world.run(python("import time; x = b'x' * (50 << 20); time.sleep(0.5)"), "--memory", "128"))
    done = world.run(python("x = b'x' * (2 << 30)"), "--memory", "128")
    assert done.returncode == 137
    assert "stopped by the memory limit of 128 MB" in done.stderr
    assert ok(world.run([need("node"), "-p", "1"], "--memory", "128")) == "1\n"


def test_reserving_is_not_using(world, tier):
    ok(bare([need("gcc"), "-fsanitize=address", write(world.project / "a.c", "int main(void) { return 0; }")]))
    ok(world.run(["./a.out"], "--memory", "2048"))
    ok(world.run(python("import time; x = bytes(1 << 30); time.sleep(0.3)"), "--memory", "128"))


@pytest.fixture
def shm():
    yield (path := Path(f"/dev/shm/stockade-test-{os.urandom(6).hex()}"))
    path.unlink(missing_ok=True)


def test_filling_dev_shm_shows_as_the_limit_and_leaves_the_sandbox_usable(world, tier, shm):
    with stockade.Sandbox(world.policy(memory=64)) as box:
        assert box.run(sh(f"head -c 40M /dev/zero > {shm}; sleep 0.1; rm {shm}")).returncode == 0
        done = box.run(sh(f"head -c 300M /dev/zero > {shm}; true"))
        assert (done.returncode, done.limit) == (-9, "memory")
        assert box.run(["sleep", "0.2"]).returncode == 0


@only("namespaces")
def test_a_command_that_ends_as_it_goes_over_is_caught_and_grants_in_dev_shm_are_kept(world, tier, shm):
    write(shm / "kept")
    try:
        with stockade.Sandbox(world.policy(memory=16, write=[shm])) as box:
            for _ in range(20):
                assert box.run(["fallocate", "-l", "17M", "/dev/shm/big"]).limit == "memory"
        assert (shm / "kept").exists()
    finally:
        bare(["rm", "-r", shm])


def test_a_kill_for_memory_between_commands_is_told(world, tier):
    os.mkfifo("go")
    with stockade.Sandbox(world.policy(memory=128)) as box:
        box.run(sh('"$@" &', *python("import time; open('go'); x = b'x' * (300 << 20); time.sleep(20)")), check=True)
        Path("go").write_text("")
        assert "memory limit of 128 MB" in until(box.notices)[0]


def test_a_run_in_a_repository_fits_a_limit_on_address_space(world, tier, repo):
    ok(bare(sh('ulimit -v 1000000; exec "$@"', *world.argv(sh("echo b > a; git commit -qam second")))))
    assert git("log", "-1", "--format=%s") == "second\n"


def test_memory_for_the_tree(world, tier):
    assert ok(bare(python(HOLD, 4, 100))) == "held\n"
    done = world.run(python(HOLD, 4, 100), "--memory", "128")
    assert (done.returncode, done.stdout) == (137, "")
    assert "stopped by the memory limit of 128 MB" in done.stderr


def test_pages_shared_by_fork_count_once(world, tier):
    code = f"shared = b'x' * (70 << 20)\n{HOLD}\nimport subprocess\nfor _ in range(300): subprocess.run(['true'])"
    assert ok(world.run(python(code, 4, 0), "--memory", "128")) == "held\n"


@pytest.mark.parametrize(
    "code",
    [
        "m = mmap.mmap(-1, 300 << 20)\nfor _ in range(300): m.write(b'x' * (1 << 20))",
        "f = ctypes.CDLL(None).memfd_create(b'x', 0)\nfor _ in range(300): os.write(f, b'x' * (1 << 20))",
        "c = ctypes.CDLL(None); c.prctl(4, 0, 0, 0, 0); f = c.memfd_create(b'x', 0)\n"
        "for _ in range(300): os.write(f, b'x' * (1 << 20))",
        "threading.Thread(target=lambda: (time.sleep(0.3), b'x' * (300 << 20), time.sleep(20))).start()\n"
        "ctypes.CDLL(None).pthread_exit(0)",
    ],
    ids=["shared mapping", "memfd", "undumpable", "first thread gone"],
)
def test_memory_in_other_forms_counts(world, tier, code):
    done = world.run(python(f"import ctypes, mmap, os, threading, time\n{code}\ntime.sleep(20)"), "--memory", "128")
    assert done.returncode == 137


def test_a_sandbox_is_usable_after_a_memory_kill(world, tier):
    with stockade.Sandbox(world.policy(memory=128)) as box:
        done = box.run(python(HOLD, 4, 100))
        assert (done.returncode, done.limit) == (-9, "memory")
        done = box.run(sh("sleep 0.2; kill -9 $$"))
        assert (done.returncode, done.limit) == (-9, None)


def test_temp_files_are_not_memory(world, tier):
    ok(world.run(sh("head -c 100M /dev/zero > $TMPDIR/big; sleep 0.3"), "--memory", "64", "--read", world.outside))
    assert not list(world.temp.iterdir())


def test_processes_count_and_threads_are_free(world, tier):
    assert ok(bare(python(FORK))) == "6\n6\n"
    done = world.run(python(FORK), "--processes", "3", "--memory", "128")
    assert ok(done) == "2\n2\n"
    assert "more than 3 processes" in done.stderr


def test_forks_at_the_same_moment_cannot_overshoot(world, tier):
    code = """
import ctypes as c, os, threading, time
spawn, argv = c.CDLL(None).posix_spawnp, (c.c_char_p * 3)(b"sleep", b"60")  # os.posix_spawnp holds the GIL
def fork(delay):
    meeting.wait()
    if not spawn(c.byref(pid := c.c_int()), b"sleep", None, None, argv, None): made.append(pid.value)
    time.sleep(delay)  # its child moves to another thread while the supervisor counts, which the idle ones make slow
for _ in range(150): threading.Thread(target=time.sleep, args=[60], daemon=True).start()
for turn in range(10):
    made, meeting = [], threading.Barrier(16)
    threads = [threading.Thread(target=fork, args=[0.003 * (turn + 1)]) for _ in range(16)]
    for thread in threads: thread.start()
    for thread in threads: thread.join()
    print(len(made))
    for pid in made: os.kill(pid, 9); os.waitpid(pid, 0)
"""
    assert ok(world.run(python(code), "--processes", "5")) == "4\n" * 10


def test_orphans_count(world, tier):
    done = world.run(sh("for n in 1 2 3 4 5 6; do (setsid sleep 60 & echo $n) || exit; done"), "--processes", "4")
    assert done.stdout == "1\n2\n"


def test_pipelines_and_job_control_are_undisturbed_by_the_process_limit(world, tier):
    script = """set -e; for n in $(seq 300); do true | cat | cat; done
    sleep 60 & kill -STOP $!; until grep -q 'State:.[tT]' /proc/$!/status; do :; done; kill -CONT $!; kill $!
    wait $! || echo $?"""
    assert ok(world.run(sh(script), "--processes", "10")) == "143\n"


def test_a_sandboxs_commands_share_the_process_limit(world, tier):
    with stockade.Sandbox(world.policy(processes=2)) as box:
        first = box.popen(["sleep", "60"])
        assert [denial.action for denial in box.run(sh("true | true")).denials] == ["fork"]
        box.popen(["sleep", "60"])
        with pytest.raises(stockade.StockadeError, match="2 processes"):
            box.run(["true"])
        first.kill()
        first.wait()
        assert box.run(["true"], check=True).denials == ()
