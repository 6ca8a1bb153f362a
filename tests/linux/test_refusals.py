"""Each refusal by the system call filter is named, with its remedy."""

import os
import shutil

import pytest
from support import bare, need, ok, only, python, sh, write

import stockade
from stockade.backends.linux.host import refusals
from stockade.backends.linux.spec import Refusal
from stockade.system.libc import number


def calling(name, *args):
    words = ", ".join(f"ctypes.c_long({each})" for each in (number(name), *args))
    return python(f"import ctypes; assert ctypes.CDLL(None).syscall({words}) >= 0")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["unshare", "-U", "true"], "unshare a namespace of its own. Turn the program's own sandbox off"),
        (calling("mount", 0, 0, 0, 0, 0), "a mount"),
        (calling("perf_event_open", 0, 0, 0, 0, 0), "perf"),
        (calling("kill", -1, 0), "a signal to Stockade's init"),
        (calling("ioctl", 0, 0x5412, 0), "typing into a terminal"),
        (calling("seccomp", 1, 8, 0), "a seccomp listener"),
    ],
)
def test_a_command_that_fails_is_told_what_was_refused(world, tier, command, words):
    assert words in world.run(command).stderr
    assert "stockade:" not in world.run(sh('"$@"; true', *command)).stderr
    assert words in world.run(sh('"$@"; true', *command), "--explain").stderr


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (calling("io_uring_setup", 1, 0), "io_uring"),
        (calling("keyctl", 0, -3, 0), "keyring"),
        (calling("socket", 17, 3, 0), "a socket that is not unix"),
        (python("import ctypes; assert ctypes.CDLL(None).syscall(500) >= 0"), "newer than Linux"),
    ],
)
def test_what_programs_try_routinely_is_named_only_on_request(world, tier, command, words):
    assert "stockade:" not in world.run(command).stderr
    assert words in world.run(command, "--explain").stderr
    assert "nothing was denied" in world.run(sh('"$@"; true', *command), "--explain").stderr


@only("landlock")
def test_what_only_the_other_tier_has_points_to_it(world, tier):
    udp = "import socket; socket.socket(type=socket.SOCK_DGRAM | {}).sendto(b'', ('127.0.0.1', 9))"
    commands = calling("msgget", 0x57AC, 0), python(udp.format(0)), python(udp.format("0o4000"))
    for command, words in zip(commands, ("System V IPC", "UDP", "UDP"), strict=True):
        (line,) = (line for line in world.run(command, "--explain").stderr.splitlines() if "stockade:" in line)
        assert words in line and "stockade setup" in line


def test_a_32_bit_program_is_named(world, tier):
    if os.uname().machine != "x86_64":
        pytest.skip("the program is x86 code")
    source = write(world.outside / "old.s", ".globl _start\n_start: movl $1, %eax\nxorl %ebx, %ebx\nint $0x80\n")
    ok(bare([need("gcc"), "-m32", "-nostdlib", "-static", "-o", "old", source]))
    if bare(sh("./old")).returncode:
        pytest.skip("this kernel has no 32-bit ABI")
    assert "refused old a 32-bit system call, and ended it. Use a 64-bit build" in world.run(["./old"]).stderr


@pytest.mark.long
def test_chromium_is_told_the_flag_that_starts_it(world, tier):
    if not os.geteuid():
        pytest.skip("Chromium has no sandbox for root")
    command = [need("chromium"), "--headless", "--disable-gpu", "--dump-dom", "data:text/html,shown"]
    assert "Electron, --no-sandbox" in world.run(command).stderr
    assert "shown" in ok(world.run([*command, "--no-sandbox"]))


def test_the_library_has_each_commands_own_and_a_flood_is_bounded(world, tier):
    flood = "import ctypes; c = ctypes.CDLL(None)\nfor n in range(2000): c.prctl(15, b'\\x1b%d' % n); c.umount2(0, 0)"
    with stockade.Sandbox(world.policy()) as box:
        for _ in range(2):
            assert [each.action for each in box.run(["unshare", "-U", "true"]).denials] == ["call"]
            assert box.run(["true"]).denials == ()
        assert len(box.run(python(flood)).denials) == 199
    assert "\x1b" not in world.run(python(f"{flood}\nexit(1)")).stderr


def test_every_refusal_has_words():
    assert len(refusals.denials([(each, "x") for each in Refusal], with_routine=True)) == len(Refusal) - 1  # GROUP


@only("namespaces")
def test_var_tmp_is_private(world, tier):
    mark = f"/var/tmp/{world.top.name}"
    assert ok(world.run(sh(f"echo kept > {mark}; cat {mark}"))) == "kept\n"
    assert not os.path.exists(mark)
    os.makedirs(f"{mark}/granted")
    world.stack.callback(shutil.rmtree, mark)
    ok(world.run(["touch", f"{mark}/granted/file"], "--all", f"{mark}/granted"))
    assert world.run(["touch", f"{mark}/beside"], "--all", f"{mark}/granted").returncode == 1
    assert (os.listdir(mark), os.listdir(f"{mark}/granted")) == (["granted"], ["file"])
