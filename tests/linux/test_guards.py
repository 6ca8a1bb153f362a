"""Guards on files, processes and sockets. Each test first shows the action working unconfined."""

import os
import re
import signal
import socket
from pathlib import Path

import pytest
from support import SECRET, bare, children, need, ok, only, processes_with, python, refused, sh, until, write

import stockade

STEPS = (
    "unshare mount fsopen fsconfig fsmount open_tree mount_setattr move_mount pivot_root umount2 mknodat symlinkat "
    "setsid capset landlock_create_ruleset landlock_add_rule landlock_restrict_self "
    "seccomp prctl signalfd4"
).split()


@pytest.mark.parametrize("step", STEPS)
def test_a_failing_step_never_leaves_the_wall_open(world, step):
    """The kernel's answer is replaced from outside: from the first, a middle or the last such call onwards."""
    data = write(world.outside / "data/open", "open\n")
    secret = write(world.outside / "data/secret", SECRET)
    trace = world.top / "trace"
    strace = [need("strace"), "-f", "-o", trace, "-e", f"trace={step}"]
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"""
import socket
print(open({str(data)!r}).read(), "NoNewPrivs:\\t1" in open("/proc/self/status").read())
print([line for line in open("/proc/self/status") if line.startswith(("CapEff", "Seccomp:"))])
for act in (lambda: open({str(secret)!r}), lambda: open({str(world.key)!r}), lambda: open({str(data)!r}, "a"),
            lambda: open("/etc/passwd", "a"), lambda: socket.create_connection({server.getsockname()})):
    try: print(bool(act()))
    except OSError: print(False)
"""
        assert ok(bare(python(code))).count("True") >= 4
        argv = world.argv(python(code), "--read", data.parent, "--deny", secret)
        confined = ok(bare([*strace, *argv]))
        assert confined.endswith("False\n" * 5)
        count = len(re.findall(rf"^\d+ +{step}\(", trace.read_text(), re.MULTILINE))
        assert count, "this is no step of the set-up"
        for when in sorted({1, min(2, count), (count + 1) // 2, count}):
            done = bare([*strace, "-e", f"inject={step}:error=EPERM:when={when}+", *argv])
            assert (done.returncode, done.stdout) in ((125, ""), (0, confined)), done
            assert "Traceback" not in done.stderr


def test_no_other_way_leads_to_a_denied_file(world, tier):
    top = world.project if tier == "namespaces" else world.outside
    secret = write(top / "a/b/secret", SECRET)
    write(top / "a/b/plain", "plain")
    (top / "link").symlink_to("a/b")
    flags = "--read", top, "--deny", top / "link/secret"
    ways = [
        f"cat {secret}",
        f"cat {top}/a/../a//b/./secret",
        f"cat {top}/link/secret",
        f"ln -sf {secret} mine; cat mine",
        f"cat /proc/self/root{secret}",
        f"cd {secret.parent}; cat /proc/self/cwd/secret",
        f"cat /proc/$PPID/root{secret}",
        f"ln {secret} hard && cat hard && rm hard",
    ]
    for way in ways:
        assert ok(bare(sh(way))) == SECRET
        assert world.run(sh(way), *flags).stdout == "", way
    assert ok(world.run(["cat", top / "link/plain"], *flags)) == "plain"
    assert world.run(sh("cat /dev/.stockade/*/*/* /dev/.stockade/staging/pins/secret"), *flags).stdout == ""
    for move in "mv a/b a/c", "mv a z", "mv a/b/secret a/b/x", "rm a/b/secret", "ln -sfn a link":
        assert world.run(sh(f"cd {top} && {move}"), *flags).returncode == 1, move
    assert world.run(["grep", "-rs", SECRET, top], *flags).stdout == ""


WATCHER = """
import sys, time
for line in sys.stdin:
    began = time.monotonic()
    while time.monotonic() - began < 20:
        try:
            with open(line.split()[0], line.split()[1]) as file:
                if file.readable() and "Stockade hides" in file.read(): raise OSError(0, "hidden")
        except OSError as error:
            print(error.strerror, flush=True)
            break
    else:
        print("still open", flush=True)
"""


def ask(process, path, mode="r"):
    process.stdin.write(f"{path} {mode}\n")
    process.stdin.flush()
    return process.stdout.readline().strip()


@only("namespaces")
def test_a_mask_comes_back_when_the_host_replaces_or_makes_the_file(world, tier):
    """How soon it does is the benchmark's to measure."""
    write(world.project / ".env", SECRET)
    write(world.project / "locked")
    process = world.start(python(WATCHER), "--deny", "later/on/secret", "--readonly", "locked")
    assert ask(process, ".env") == "hidden"
    for _ in range(5):
        for name, mode, answer in (".env", "r", "hidden"), ("locked", "a", "Read-only file system"):
            write(world.project / "draft", SECRET).rename(name)
            assert ask(process, name, mode) == answer
    for name, answer in (".env.new", "hidden"), ("later/on/secret", "Permission denied"):
        write(world.project / name, SECRET)
        assert ask(process, name) == answer


def test_in_a_read_only_tree_there_is_no_race_at_all(world, tier):
    secret = write(world.outside / "secret", "old")
    code = f"""
import os
print(flush=True)
while not os.path.exists("stop"):
    try: print(open({str(secret)!r}).read(), end="")
    except OSError: pass
"""
    process = world.start(python(code), "--read", world.outside, "--deny", secret)
    process.stdout.readline()
    for _ in range(300):
        write(world.top / "draft", SECRET).rename(secret)
    write(world.project / "stop")
    assert process.communicate() == ("", "")


@pytest.mark.parametrize("end", ["exit", "timeout", "kill stockade", "kill the supervisor", "kill init"])
def test_nothing_survives(world, tier, end):
    mark = f"600.{int.from_bytes(os.urandom(4))}"
    script = f"setsid sleep {mark} & (setsid sh -c 'trap \"\" TERM HUP; sleep {mark}' &); echo so far; read _"
    process = world.start(sh(script), *["--timeout", "3"] * (end == "timeout"))
    assert os.read(process.stdout.fileno(), 99) == b"so far\n"
    until(lambda: len(processes_with(f"sleep\0{mark}")) == 2)
    (supervisor,) = children(process.pid)
    if end == "exit":
        print(file=process.stdin, flush=True)
    elif end != "timeout":
        os.kill(
            {"kill stockade": process.pid, "kill the supervisor": supervisor}.get(end) or children(supervisor)[0],
            signal.SIGKILL,
        )
    assert process.stdout.read() == ""
    assert process.wait(20) == {"exit": 0, "timeout": 124, "kill stockade": -9}.get(end, 125)
    until(lambda: not processes_with(mark), 20 if end == "kill stockade" else 0)


REACH = """
import ctypes, os, resource, sys
def trace(pid):
    if ctypes.CDLL(None).ptrace(0x4206, pid, 0, 0): raise OSError
acts = dict(signal=lambda pid: os.kill(pid, 0), trace=trace, environ=lambda pid: open(f"/proc/{pid}/environ").read(),
            memory=lambda pid: open(f"/proc/{pid}/mem"), files=lambda pid: os.readlink(f"/proc/{pid}/fd/0"),
            limits=lambda pid: resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)))
for pid in map(int, sys.stdin.readline().replace("parent", str(os.getppid())).split()):
    for name, act in acts.items():
        try: act(pid); print(name)
        except OSError: pass
"""


def test_processes_outside_and_the_supervisors_are_out_of_reach(world, tier):
    world.landlock_tier_needs(6)
    victim = world.spawn(["sleep", "60"])
    assert {"signal", "environ", "files", "limits"} <= set(ok(bare(python(REACH), input=f"{victim.pid}")).split())
    process = world.start(python(f"print(flush=True)\n{REACH}"))
    process.stdout.readline()
    assert process.communicate(f"{victim.pid} {process.pid} {children(process.pid)[0]} parent\n") == ("", "")
    assert process.returncode == 0


def test_a_signal_to_its_own_group_stays_inside(world, tier):
    assert ok(bare(sh('"$@"; echo $?', *world.argv(sh("kill -9 0"))), start_new_session=True)) == "137\n"


@pytest.mark.parametrize("abi", [None, 6, 2])
@pytest.mark.parametrize("token", ["appcontainer", "restricted"])
def test_nothing_arrives_at_sockets_outside(world, tier, abi, token):
    if abi:
        world.pretend_abi(abi)
    servers = []
    for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM:
        for address in f"{world.outside}/{kind}", f"{world.project}/{kind}", f"\0{world.top}{kind}":
            server = world.stack.enter_context(socket.socket(socket.AF_UNIX, kind | socket.SOCK_NONBLOCK))
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen()
            servers.append((server, int(kind), address))
    code = f"""
from socket import *
for kind, address in {[each[1:] for each in servers]}:
    for make in lambda: socket(AF_UNIX, kind), lambda: socketpair(AF_UNIX, kind)[0]:
        try: s = make(); s.connect(address) if kind == SOCK_STREAM else s.sendto(b"!", address); break
        except OSError: pass
"""

    def arrivals():
        count = 0
        for server, kind, _ in servers:
            try:
                server.accept()[0].close() if kind == socket.SOCK_STREAM else server.recv(1)
                count += 1
            except BlockingIOError:
                pass
        return count

    ok(bare(python(code)))
    assert arrivals() == 6
    ok(world.run(python(code), "-s", f'extends = "project"\nsandbox.token = "{token}"', "--read", world.outside))
    assert arrivals() == 0


def test_a_link_in_a_writable_tree_cannot_lead_a_grant_out_of_it(world, tier):
    (world.project / "out").mkdir()
    ok(world.run(sh(f"rmdir out; ln -s {world.key.parent} out"), "--write", "out"))
    refused(world.run(["cat", "out/id_fake"], "--read", "out"), "leads out of", f"grant {world.key.parent}")
    assert ok(world.run(["cat", "out/id_fake"], "--read", world.key.parent)) == SECRET


def test_the_policy_file_cannot_be_changed_unnoticed(world, tier):
    policy = write(world.project / "p.toml", 'extends = "project"\n')
    done = world.run(sh("echo '# more' >> p.toml || mv p.toml q"), "-c", policy)
    if tier == "namespaces":
        assert (done.returncode, policy.read_text()) == (1, 'extends = "project"\n')
    else:
        assert (f"set aside {policy}" in done.stderr, policy.read_text()) == (True, 'extends = "project"\n')


def test_a_run_cannot_plant_a_profile_for_later_runs(world, tier):
    done = world.run(sh(f"mkdir -p {world.home}/.config/stockade/profiles"), "--all", "~")
    if tier == "namespaces":
        assert done.returncode == 1
    else:
        assert f"may affect others: {world.home}/.config/stockade" in done.stderr


def test_a_run_cannot_make_the_repository_around_its_own_the_project(world, tier):
    for folder in world.project, world.project.parent:
        (folder / ".git").mkdir()
    outer = write(world.project.parent / "file", SECRET)
    world.run(sh("chmod +t ." + "; mv .git away" * (tier == "namespaces")))
    assert world.run(["cat", outer]).stdout == ""


@only("namespaces")
def test_a_denied_path_that_the_command_could_create_gets_a_warning(world, tier):
    assert "the command can create it" in world.run(["true"], "--deny", "absent").stderr


@only("namespaces")
def test_the_null_device_that_a_command_gets_is_on_a_read_only_mount(world, tier):
    command = python("import os; assert os.fstatvfs(0).f_flag & os.ST_RDONLY")
    assert bare(command).returncode == 1
    ok(world.run(command))
    stockade.run(command, policy=world.policy(), check=True)


def test_no_capabilities_and_no_new_privileges(world, tier):
    fields = dict(line.split(":\t") for line in ok(world.run(["cat", "/proc/self/status"])).splitlines())
    assert {int(fields[f"Cap{name}"], 16) for name in ("Inh", "Prm", "Eff", "Amb")} == {0}
    assert (fields["NoNewPrivs"], fields["Seccomp"]) == ("1", "2")


def test_root_does_not_get_what_only_root_may_read(world, tier):
    if os.geteuid():
        pytest.skip("concerns a run by root")
    command = sh("true < /etc/shadow")  # opens it, and reads nothing
    ok(bare(command))
    assert world.run(command).returncode != 0
    ok(world.run(sh("ls /etc && cat /etc/passwd")))


@pytest.mark.parametrize(
    "code",
    [
        "assert libc.unshare(0x10000000) == 0",
        "import socket; socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 15)",
        "assert libc.syscall(425, 1, ctypes.create_string_buffer(120)) >= 0",
    ],
    ids=["user namespace", "socket family", "io_uring"],
)
def test_the_filter_refuses_other_ways_into_the_kernel(world, tier, code):
    command = python(f"import ctypes; libc = ctypes.CDLL(None)\n{code}")
    if bare(command).returncode:
        pytest.skip("this kernel refuses it anyway")
    assert world.run(command).returncode == 1


def test_a_call_through_the_32_bit_abi_ends_the_process(world, tier):
    if os.uname().machine != "x86_64":
        pytest.skip("the probe is x86 code")
    source = 'int main(void) { int pid = 20; __asm__ volatile("int $0x80" : "+a"(pid)); return pid <= 0; }'
    ok(bare([need("gcc"), "-o", "old", write(world.outside / "old.c", source)]))
    if bare(["./old"]).returncode:
        pytest.skip("this kernel has no 32-bit ABI")
    assert world.run(["./old"]).returncode == 128 + signal.SIGSYS


@only("namespaces")
def test_append_adds_and_does_nothing_else(world, tier):
    log = write(world.outside / "audit.log", "old\n")
    attempts = 'cat "$1"; echo one >> "$1"; echo two > "$1"; truncate -s 0 "$1"; rm -f "$1"; chmod 600 "$1"; cat "$1"'
    assert world.run(sh(f'{attempts}; seq 100000 >> "$1"', log), "--append", log).stdout == ""
    assert log.read_text() == "old\none\ntwo\n" + "".join(f"{n + 1}\n" for n in range(100_000))


@only("namespaces")
def test_temp_and_shared_memory_are_private(world, tier):
    name = world.top.name + "-mark"
    ok(world.run(["touch", f"/tmp/{name}", f"/dev/shm/{name}"]))
    assert not any(os.path.exists(f"{folder}/{name}") for folder in ("/tmp", "/dev/shm"))
    assert world.run(["touch", world.top / "beside"]).returncode == 1, "a write that would vanish fails instead"


def test_other_sandboxes_temp_folders_are_out_of_reach(world, tier):
    other = world.start(sh(f'echo {SECRET} > "$TMPDIR/x"; echo "$TMPDIR/x"; sleep 60'), "--tier", "landlock")
    path = other.stdout.readline().strip()
    assert SECRET in Path(path).read_text()
    done = world.run(["cat", path, world.key], "--read", "/")
    assert done.stdout == SECRET
