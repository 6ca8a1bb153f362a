"""A workspace's life, as a user goes through it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest
from guests import IMAGE, Terminal, eventually, slow, tip
from support import git, need, ok, python, refused, write

import stockade
from stockade.workspace.backends import cpu

pytestmark = slow
# A page, and a WebSocket that echoes.
SERVER = """
require("http").createServer((request, response) => response.end("hello " + request.headers.host))
  .on("upgrade", (request, socket) => {
    socket.write("HTTP/1.1 101 Switching\\r\\nUpgrade: websocket\\r\\nConnection: Upgrade\\r\\n\\r\\n");
    socket.pipe(socket);
  }).listen(3000, "localhost");
"""
WEBSOCKET = """
import socket
with socket.create_connection(("127.0.0.1", 3000)) as sock, sock.makefile("rb") as stream:
    sock.sendall(b"GET / HTTP/1.1\\r\\nHost: project.localhost:3000\\r\\n"
                 b"Connection: Upgrade\\r\\nUpgrade: websocket\\r\\n\\r\\n")
    while stream.readline().strip(): pass
    sock.sendall(b"ping\\n")
    print(stream.readline().decode(), end="")
"""


def test_the_whole_round(guests, lab):
    def page(address="project.localhost"):
        return lab.bare([need("curl"), "-s", f"http://{address}:3000/"])

    guests.commit("server.js", SERVER)
    write(guests.project / "draft")
    said = guests.start()
    assert "emulated" in said and "uncommitted: draft" in said
    assert guests.sh("pwd; ls; sudo id -u; git config user.name") == "/workspace\nfirst\nserver.js\n0\nTest\n"

    made = guests.sh("commit from-guest; git rev-parse HEAD").strip()
    assert "1 commit from the workspace" in ok(guests("sync"))
    assert tip("main") == tip("stockade/project/main") == made and (guests.project / "from-guest").exists()
    guests.commit("from-host")
    assert "1 commit to the workspace" in ok(guests("sync"))

    ok(guests("worktree", "add", "fix/one"))
    assert guests.sh("cat from-host; commit fixed; touch dirty", "--worktree", "fix/one") == "from-host\n"
    trees = [(each["branch"], each["unsynced"], each["dirty"]) for each in guests.json("worktree", "list")]
    assert trees == [("main", 0, []), ("fix/one", 1, ["dirty"])]

    guests.plain_terminals()
    terminal = Terminal(guests, "attach")
    terminal.shows("project:/workspace$")
    terminal.type("node server.js & echo $((6 * 7))x\r")
    terminal.shows("42x")
    terminal.detach()
    for _ in range(2):  # the second time the size is the same, and the screen must be drawn all the same
        terminal = Terminal(guests, "attach")
        terminal.shows("42x")
        terminal.process.send_signal(signal.SIGHUP)

    eventually(lambda: page().stdout == "hello project.localhost:3000")
    assert ok(lab.bare(python(WEBSOCKET))) == "ping\n"
    assert page("10.9.0.1").returncode == 7, "it listens on loopback only"
    assert "port 3000: http://project.localhost:3000" in ok(guests("status"))
    assert "port 3000" in ok(guests("logs"))

    guests.sh("echo kept > ~/note; echo system | sudo tee /etc/note")
    assert "1 unsynced commit and 1 dirty file" in guests("stop").stderr
    assert "stockade workspace start --name project" in page().stdout
    assert [each["state"] for each in guests.json("list")] == ["stopped"]
    assert guests.json("status")["unsynced"] == 1
    refused(guests.attempt("true"), "is stopped")

    guests.start("--disk", "3")
    assert guests.sh("cat ~/note /etc/note; df -BG --output=size / | tail -1").split() == ["kept", "system", "3G"]
    refused(guests("destroy", "project"), "1 unsynced commit and 1 dirty file", "--force")
    refused(guests("worktree", "remove", "fix/one"), "1 dirty file")
    ok(guests("worktree", "remove", "fix/one", "--force"))
    ok(guests("stop", "--sync"))
    ok(guests("destroy", "project"))
    assert git("show", "stockade/project/fix/one:fixed") == "fixed\n" and not tip("refs/heads/fix/one")
    assert not guests.folder.exists() and page().returncode == 7


def test_commands_and_ssh(guests, lab, world):
    write(world.outside / "vars", "GREETING='it'\nOTHER=\"two words\"\n")
    write(guests.project / ".env", "UNNAMED=1\n")
    guests.start("--env-file", world.outside / "vars", "--env", "SET=$(a) 'b'")
    done = guests.attempt('cat; echo "$GREETING $OTHER ${UNNAMED-none} $SET" >&2; exit 255', input="in\n")
    assert (done.returncode, done.stdout, done.stderr) == (255, "in\n", "it two words none $(a) 'b'\n")
    words = "", "a b", "$HOME", "'\"", "*", "\n", "-x"
    assert ok(guests("exec", "--", "printf", "%s|", *words)) == "|".join([*words, ""])
    assert guests("exec", "--", "no-such-program").returncode == 127
    refused(guests.attempt("true", "--worktree", "none"), "has no worktree")
    data = os.urandom(1 << 20)
    assert guests("exec", "--", "cat", input=data, text=False).stdout == data

    running = guests.spawn("exec", "--", "sh", "-c", "echo begun; sleep 777")
    assert running.stdout.readline() == "begun\n"
    running.terminate()
    running.wait()
    assert guests.attempt("pgrep -x sleep").returncode == 1

    terminal = Terminal(guests, "ssh")
    terminal.shows("project:/workspace$")
    terminal.type("stty size; exit 7\r")
    terminal.shows("24 80")
    assert terminal.process.wait() == 7

    config = write(world.outside / "config", ok(guests("ssh", "--config")))
    assert ok(lab.bare([need("ssh"), "-F", config, "stockade-project", "hostname"], cwd="/")) == "project\n"
    own = write(lab.folder / ".ssh/config", f"Host *\n  ForwardAgent yes\n{config.read_text()}", 0o600)
    world.stack.callback(own.unlink)
    assert "would forward your agent" in lab.bare([need("ssh"), "stockade-project", "true"]).stderr

    guests.sh("git switch -qc moved")
    ok(guests("worktree", "add", "main"))
    guests.sh("git worktree add -q inner; touch inner/a", "--worktree", "main")
    refused(guests("worktree", "remove", "main"), "2 dirty files")


def test_a_session_survives_a_window_that_is_resized_while_it_opens(guests):
    guests.start()
    guests.plain_terminals()
    for command, answer in ("kept=6; echo $((kept * 7))x", "42x"), ("echo $((kept * 8))x", "48x"):
        terminal = Terminal(guests, "attach")
        for turn in range(400):
            terminal.resize(24, 79 + turn % 2)
            terminal.draw(0)
            time.sleep(0.02)
        terminal.shows("project:/workspace$")
        terminal.type(f"{command}\r")
        terminal.shows(answer)
        terminal.detach()


@pytest.mark.long
def test_start_opens_with_the_agent(guests, monkeypatch):
    monkeypatch.setenv("CODEX_API_KEY", "fake-key")
    Terminal(guests, "start", "--agent", "codex").shows("OpenAI Codex")


def test_each_agent_prints_its_version(guests):
    guests.start()
    versions = guests.json("image", "list")[0]["versions"]
    for name in "claude", "codex", "gemini", "node":
        assert guests.sh(f"GEMINI_CLI_NO_RELAUNCH=1 {name} --version").strip() == versions[name]
        assert re.search(r"\d+\.\d+", versions[name])
    assert "first" in guests.sh("tree"), "the image's extra package"


@pytest.mark.long
def test_an_agent_works_detached_with_a_key_that_it_never_holds(guests, lab, monkeypatch):
    guests.start()
    guests.plain_terminals()
    task = "worktree", "add", "task", "--agent", "codex", "--prompt", "$(go) 'on'"
    refused(guests(*task), "no key or login", "CODEX_API_KEY")
    monkeypatch.setenv("CODEX_API_KEY", key := f"fake-key-{uuid.uuid4().hex}")
    lab.script("env > seen; git add seen; git commit -m seen")
    ok(guests(*task))
    guests.sh("until git cat-file -e task:seen; do sleep 3; done")
    eventually(lambda: guests.json("worktree", "list")[1]["state"] == "waiting")
    assert guests.results()["task"] == "fetched"
    assert "STOCKADE_WORKSPACE" in (seen := git("show", "stockade/project/task:seen")) and key not in seen
    requests = (lab.folder / "seen").read_text()
    assert key in requests and "$(go) 'on'" in requests

    address, token = ok(guests("attach", "--worktree", "task", "--web")).replace("token:", "").split()
    top = address.rpartition("/")[0]
    assert top.startswith("http://project.localhost:")

    def sign_in(token):
        body = json.dumps({"auth_token": token})
        curl = need("curl"), "-so", "/dev/null", "-w", "%{http_code}"
        return ok(lab.bare([*curl, "--json", body, f"{top}/command/login"]))

    assert (sign_in(str(uuid.uuid4())), sign_in(token)) == ("401", "200")


RESOLVE = """
import sys, zeroconf
with zeroconf.Zeroconf() as asker:
    for name in sys.argv[1:]:
        (found := zeroconf.AddressResolver(name + ".")).request(asker, 3000)
        print(*found.parsed_addresses() or ["none"])
"""


@pytest.mark.long
def test_mdns_is_opt_in_and_a_cold_boot_works(guests, lab):
    def resolved():
        return ok(lab.bare([sys.executable, "-c", RESOLVE, "project.sandbox.local", "project-sandbox.local"])).split()

    guests.defaults("snapshot = false")
    guests.start()
    assert resolved() == ["none", "none"]
    guests.start("--mdns")
    eventually(lambda: resolved() == ["127.0.0.1", "127.0.0.1"])


def test_the_library_and_an_unprivileged_qemu(offline_guests):
    guests, said = offline_guests, []
    workspace = stockade.Workspace.start(guests.project, name="mine", progress=said.append)
    assert "starting mine" in said and [each["name"] for each in stockade.Workspace.list()] == ["mine"]
    qemu = Path("/proc", (guests.state / "workspaces-v1/mine/qemu.pid").read_text().strip(), "status").read_text()
    assert re.search(r"(?m)^Seccomp:\s2$", qemu) and re.search(r"(?m)^CapEff:\s0+$", qemu)
    assert re.search(r"(?m)^Uid:\s(\d+)", qemu)[1] == str(os.geteuid() or 65534)

    script = "cat > made; git add made; git commit -qm made; echo out"
    assert workspace.exec(["sh", "-c", script], input="text", text=True, capture_output=True).stdout == "out\n"
    with pytest.raises(subprocess.CalledProcessError):
        workspace.exec(["false"], check=True)
    with pytest.raises(subprocess.TimeoutExpired):
        workspace.exec(["sleep", "777"], timeout=5)
    with pytest.raises(stockade.StockadeError, match="1 unsynced commit"):
        stockade.Workspace.start(name="mine", fresh=True)
    assert stockade.Workspace().stop(sync=True)["complete"]
    assert (guests.project / "made").read_text() == "text"
    workspace.destroy()
    assert stockade.Workspace.list() == []


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["start", "--memory", "5"], "--memory"),
        (["start", "--name", "../x"], "cannot be a workspace's name"),
        (["start", "--env-file", "none"], "--env-file"),
        (["start", "--secret", "UNSET_KEY=example.com"], "UNSET_KEY"),
        (["start", "/"], "git init"),
        (["start", "none"], "not a folder"),
        (["status"], "stockade workspace start"),
        (["stop", "other"], "no workspace 'other'"),
        (["exec", "ls"], "after `--`"),
        (["worktree", "add"], "name a branch"),
        (["image", "remove", "../x"], "no image"),
        (["image", "build", "--package", "a;b"], "Debian package"),
        (["strat"], "start"),
    ],
    ids=str,
)
def test_bad_input_makes_nothing(offline_guests, args, words):
    refused(offline_guests(*args), words)
    assert offline_guests.json("list") == []


def test_a_bad_default_or_repository_is_named(offline_guests):
    offline_guests.defaults("memroy = 1")
    refused(offline_guests("start"), "workspace.toml", "memroy", "'memory'")
    offline_guests.defaults()
    git("switch", "--detach")
    refused(offline_guests("start"), "git switch -c")
    git("switch", "--orphan", "empty")
    refused(offline_guests("start"), "no commit")


def test_an_image_in_use_stays(offline_guests):
    guests, (image,) = offline_guests, (IMAGE / "stockade/images-v1").glob("2*")
    (images := guests.state / "images-v1").unlink()
    (images / image.name).mkdir(parents=True)
    shutil.copy(image / "image.json", images / image.name)  # and so it cannot boot
    refused(guests("start"), "kernel")
    assert guests.json("image", "list")[0]["workspaces"] == ["project"]
    refused(guests("image", "remove", image.name), "in use by project")
    ok(guests("destroy", "project"))
    ok(guests("image", "remove", image.name))
    assert guests.json("image", "list") == []


def test_a_missing_program_comes_with_its_install_command(world, monkeypatch):
    git("init")
    monkeypatch.setenv("PATH", str(world.outside))
    for done in world.cli("doctor"), world.cli("workspace", "start"):
        assert "sudo apt install qemu-system-x86" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("flags", "device", "nested", "expected"),
    [
        ("vmx", True, "Y", ("kvm", True, "")),
        ("svm", True, "0", ("kvm", False, "")),
        ("vmx", False, "Y", ("tcg", False, "load the kvm_intel")),
        ("hypervisor", True, "Y", ("tcg", False, "without nested")),
        ("sse2", True, "Y", ("tcg", False, "firmware")),
    ],
)
def test_kvm_is_chosen_only_where_it_works(tmp_path, monkeypatch, flags, device, nested, expected):
    monkeypatch.delenv("STOCKADE_ACCEL", raising=False)
    write(tmp_path / "proc/cpuinfo", f"model name\t: any\nflags\t\t: fpu {flags}\nbogomips\t: 5000.00\n")
    write(tmp_path / "sys/module/kvm_intel/parameters/nested", nested)
    write(tmp_path / ("dev/kvm" if device else "dev/other"))
    found = cpu.look(str(tmp_path))
    assert (found.accel, found.can_nest) == expected[:2] and expected[2] in found.reason
