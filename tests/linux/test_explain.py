"""`why`, `run --explain` and `learn`."""

import os
import re
import shlex
import shutil
import socket
import tarfile
import tomllib
import zipfile

import pytest
from support import PYTHON, SECRET, bare, git, need, ok, only, python, refused, sh, write

import stockade

DOES = {
    "read": "import os, sys; p = sys.argv[1]; os.listdir(p) if os.path.isdir(p) else open(p, 'rb').read()",
    "write": "import sys; open(sys.argv[1], 'a')",
    "execute": "import os, sys; os.execv(sys.argv[1], ['x'])",
    "delete": "import os, sys; os.unlink(sys.argv[1])",
}


def why(world, *args):
    done = world.cli("why", *(["--tier", world.tier] if world.tier else []), *args)
    assert done.returncode == (0 if done.stdout.startswith("allowed") else 1), done
    return done.stdout


def flag_in(text):
    return shlex.split(text.partition("to allow it: ")[2].partition("\n")[0])


@pytest.mark.parametrize(
    ("action", "name"),
    [
        ("read", "my tool"),
        ("read", "."),
        ("write", "my tool"),
        ("write", "new"),
        ("execute", "my tool"),
        ("delete", "my tool"),
    ],
)
def test_why_agrees_with_the_kernel_before_and_after_its_flag(world, tier, action, name):
    shutil.copy("/bin/true", world.outside / "my tool")
    command = python(DOES[action], target := world.outside / name)
    flag = flag_in(why(world, action, target))
    assert (flag[0], world.run(command).returncode) == (f"--{action}", 1)
    assert f"from --{action}" in why(world, *flag, action, target)
    ok(world.run(command, *flag))


@only("namespaces")
def test_why_names_the_restriction_and_whether_a_flag_lifts_it(world, tier):
    git("init", "-q")
    write(world.project / ".env"), write(world.project / "vendor/x"), write(world.project / "private/x")
    policy = write(
        world.outside / "p.toml", 'extends = "project"\naccess = { readonly = ["vendor"], deny = ["private"] }'
    )
    for action, path, rule in ("write", "vendor/x", "readonly"), ("read", "private/x", "deny"):
        assert f"{rule} {world.project}/{path[:-2]}, from {policy}\n  no flag" in why(world, "-c", policy, action, path)
    for action, path, origin in (
        ("read", ".env", "project profile"),
        ("write", ".env", "project profile"),
    ):
        answer = why(world, action, path)
        assert origin in answer
        ok(world.run(python(DOES[action], path), *flag_in(answer)))
    assert "no flag" in why(world, "read", world.home / ".local/state/stockade")
    assert "its own copy" in why(world, "write", ".git/hooks/pre-push")
    assert "hide pattern" in why(world, "read", ".env.later")


def test_why_connect(world):
    policy = write(world.outside / "p.toml", '[network]\nhosts = ["*.example.org"]')
    given = "-c", policy, "--host", "example.com", "connect"
    assert f"host *.example.org, from {policy}" in why(world, *given, "https://API.example.org/x")
    assert "from --host" in why(world, *given, "example.com")
    assert flag_in(why(world, *given, "example.com:22")) == ["--host", "example.com:22"]
    assert flag_in(why(world, *given, "localhost:5432")) == ["--host-port", "5432"]
    assert "network = true, from --network" in why(world, "--network", "connect", "example.net")
    assert "no flag" in why(world, "--network", "--lan", "connect", "[fe80::1]:80")
    refused(world.cli("why", "connect", "no such:host"), "Write example.com")


def explained(world, command, **keywords):
    done = stockade.run(command, policy=world.policy(**keywords), explain=True, capture_output=True)
    return {(each.action, each.target): each.flag for each in done.denials}


def test_explain_lists_what_was_denied_and_its_flags_make_the_command_work(world, tier):
    data, tool = write(world.outside / "in/data"), write(world.outside / "bin/tool", "#!/bin/sh\n", 0o755)
    old, mine = write(world.outside / "old/file"), write(world.home / "notes/mine")
    (out := world.outside / "out").mkdir()
    (world.project / "link").symlink_to(data)
    script = f"cat link || s=1; cat ~/notes/mine || s=1; {tool} || s=1; echo > {out}/x || s=1; unlink {old} || s=1"
    command = sh(f"exec 2>/dev/null; {script}; exit $s")
    found = explained(world, command)
    assert found == {
        ("read", str(data)): f"--read {data}",
        ("read", str(mine)): f"--read {mine}",
        ("execute", str(tool)): f"--execute {tool}",
        ("write", f"{out}/x"): f"--write {out}",
        ("delete", str(old)): f"--delete {old.parent}",
    }
    done = world.run(command, "--explain", *" ".join(found.values()).split())
    assert (done.returncode, done.stderr) == (0, "stockade: nothing was denied\n")


def test_explain_does_not_go_by_what_the_command_says_or_by_failures_of_its_own(world, tier):
    locked = write(world.project / "locked", mode=0o200)
    script = f"echo '{world.key}: Permission denied' >&2; cat absent {world.outside}/absent {locked}; mkdir a/b/c"
    assert explained(world, sh(script)) == {}


def test_explain_leaves_out_searches_and_what_the_private_home_serves(world, tier, monkeypatch):
    libc = re.search(r"/\S+/libc\.so\.6", ok(bare(["ldd", "/bin/true"])))[0]
    shutil.copy(libc, world.outside), shutil.copy("/bin/true", world.outside)
    write(world.home / ".gitconfig", "[user]\nname = T\n"), write(world.home / ".cache/tool/x")
    git("init", "-q")
    monkeypatch.setenv("PATH", f"{os.path.dirname(need('node'))}:/usr/bin:/bin")
    script = f"""LD_LIBRARY_PATH={world.outside} /bin/true; PATH={world.outside}:$PATH env true
    git status; node -e 1; {PYTHON} -Sc 'import json, ssl'; ls ~/.cache/tool || mkdir -p ~/.cache/tool
    echo 'int main(){{}}' | {need("gcc")} -xc -"""
    assert explained(world, sh(script)) == {}


def test_explain_finds_a_scripts_interpreter_and_a_socket(world, tier):
    shell = shutil.copy("/bin/sh", world.outside)
    write(world.project / "script", f"#!{shell}\n", 0o755)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path := f"{world.outside}/s")
        server.listen()
        connect = shlex.join(python(f"import socket; socket.socket(socket.AF_UNIX).connect('{path}')"))
        assert list(explained(world, sh(f"./script; {connect}")).values()) == [f"--execute {shell}", f"--socket {path}"]


def test_explain_groups_by_folder_and_names_hosts_without_reaching_them(world, tier, lab):
    files = [write(world.outside / f"many/{n}\x1b") for n in range(5)]
    done = world.run(sh('cat "$@" ~/.ssh/id_fake 2>&-; curl -s https://api.example.com/hello', *files), "--explain")
    assert done.stderr.replace("stockade: ", "").splitlines() == [
        "denied reads:",
        f"  {world.outside}/many/0\\x1b and 4 more: --read {world.outside}/many",
        f"  {world.key}: --read {world.key}  (may hold credentials)",
        "denied connections:",
        "  api.example.com:443: --host api.example.com",
    ]
    assert lab.seen("http") == lab.seen("dns") == []


def test_each_result_has_its_own_denials_also_under_a_process_limit(world, tier):
    with stockade.Sandbox(world.policy(processes=3), explain=True) as box:
        for _ in range(2):
            assert [each.target for each in box.run(["cat", world.key]).denials] == [str(world.key)]
            assert box.run(["true"]).denials == ()
        assert [each.action for each in box.run(sh("for i in 1 2 3 4; do sleep 1 & done")).denials] == ["fork"]


def test_without_explain_nothing_traces_and_a_failure_suggests_it(world, tier):
    traced = sh("grep TracerPid /proc/self/status; strace -o /dev/null true && exit 3")
    done = world.run(traced, quiet=False)
    assert (done.returncode, done.stderr.count("--explain"), done.stderr.endswith("--explain\n")) == (3, 1, True)
    assert "--explain" not in world.run(["true"], quiet=False).stderr + world.run(["false"]).stderr
    assert stockade.run(["cat", world.key], policy=world.policy()).denials == ()


def learn(world, command, *flags, answers=""):
    tier = ["--tier", world.tier] if world.tier else []
    return world.cli("learn", *tier, *flags, "--", *command, input=answers)


def test_learn_gets_a_real_build_from_failing_to_passing(world, tier, lab):
    sdk = world.home / "sdk/include"
    write(sdk / "one.h", '#include "two.h"\n'), write(sdk / "two.h", '#include "three.h"\n'), write(sdk / "three.h")
    write(world.project / "main.c", '#include "one.h"\nint main(void) { return 0; }\n')
    rules = f"all: greeting\n\t{need('gcc')} -I{sdk} main.c -o main\n"
    rules += "greeting:\n\tcurl -fsS https://api.example.com/hello -o $@\n"
    write(world.project / "Makefile", rules)
    build = [need("make"), "-B"]
    assert world.run(build).returncode == 2
    ok(learn(world, build, "-o", "build.toml", answers="y\n" * 9))
    text = (world.project / "build.toml").read_text()
    assert tomllib.loads(text) == {
        "extends": "project",
        "linux": {"tier": tier},
        "access": {"read": ["~/sdk/include"]},
        "network": {"hosts": ["api.example.com"]},
    }
    assert '"api.example.com", # to connect' in text
    (world.project / "main").unlink()
    ok(world.run(build, "-c", "build.toml"))
    ok(bare([world.project / "main"]))


@pytest.mark.parametrize(
    "access",
    [
        '[access]  # why\nread = ["-/nowhere"]  # kept\n',
        'access.read = [\n  "-/nowhere"  # kept\n]  # why\n',
        'access = { read = ["-/nowhere"] }  # why kept\n',
    ],
)
def test_learn_keeps_the_comments_of_a_file_that_exists(world, access):
    data = write(world.outside / "data")
    policy = write(
        world.project / "p.toml", f'# Mine.\nextends = "project"\n{access}\n[limit]\ntimeout = 60 # long\n', 0o600
    )
    ok(learn(world, ["cat", data], "-c", policy, "--yes"))
    text = policy.read_text()
    assert all(words in text for words in ("# Mine.", "# why", "kept", "timeout = 60 # long"))
    assert (tomllib.loads(text)["access"], policy.stat().st_mode & 0o777) == ({"read": ["-/nowhere", str(data)]}, 0o600)


@only("namespaces")
def test_learn_never_offers_a_restricted_path_or_a_credential_store(world, tier):
    wanted = [world.key, world.home, write(world.home / ".config/gh/hosts.yml", SECRET), world.home / ".config"]
    wanted += [write(world.project / ".env", SECRET), write(world.outside / "denied/x", SECRET)]
    (world.project / "innocent").symlink_to(world.key)
    command = sh('cat innocent "$@"; ls ~/.config/gh; exit 1', *wanted)
    done = learn(world, command, "--deny", world.outside / "denied", answers="y\n" * 9)
    assert (done.returncode, SECRET in done.stdout, "Allow" in done.stderr) == (1, False, False)
    assert not (world.project / "stockade.toml").exists()


def test_learn_does_not_reach_a_secret_by_its_folder(world):
    wanted = [write(world.outside / "other" / name, SECRET * (name == ".env")) for name in ("a", "b", ".env")]
    policy = write(world.project / "p.toml", 'extends = "project"\naccess.write = []\naccess.deny = []\n')
    done = learn(world, ["cat", *wanted], "-c", policy, "--yes")
    assert done.stdout == "" and done.stderr.endswith(f"add: --read {wanted[0]} --read {wanted[1]}\n")


def test_a_flag_names_the_link_that_the_command_went_by(world, tier):
    (world.home / "ext").symlink_to(write(world.outside / "real/f").parent)
    for keywords in {}, {"read": world.outside / "real"}:
        assert list(explained(world, sh("cat ~/ext/f"), **keywords).values()) == [f"--read {world.home}/ext/f"]
    ok(world.run(sh("cat ~/ext/f"), "--read", world.home / "ext/f"))


def test_learn_yes_grants_reads_only_and_no_means_no(world, tier, lab):
    data = write(world.outside / "in/data")
    command = sh(f"cat {data}; echo x > {world.outside}/in/data; curl -fs https://api.example.com/hello")
    assert learn(world, command, answers="n\n\n").stderr.count("[y/N]") == 3
    assert not (world.project / "stockade.toml").exists()
    done = learn(world, command, "--yes")
    assert (done.returncode != 0, "does not grant --host" in done.stderr, data.read_text()) == (True, True, "")
    assert done.stderr.endswith(f"add: --read {data}\n") and not (world.project / "stockade.toml").exists()


def test_learn_changes_no_file_while_the_command_fails_and_shows_the_answers(world):
    data, policy = write(world.outside / "my data"), write(world.project / "p.toml", 'extends = "project"\n')
    done = learn(world, sh('cat "$1"; exit 3', data), "-c", policy, answers="y\n")
    assert (done.returncode, policy.read_text()) == (3, 'extends = "project"\n')
    assert shlex.split(done.stderr.rpartition("add: ")[2]) == ["--read", str(data)]


def test_learn_offers_uv_its_two_hosts_and_nothing_of_a_warm_cache(world, tier, lab, monkeypatch):
    wheel = lab.folder / "www/warm-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("warm.py", "")
        archive.writestr("warm-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: warm\nVersion: 1\n")
        archive.writestr("warm-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("warm-1.dist-info/RECORD", "warm.py,,\n")
    write(
        lab.folder / "www/simple/warm/index.html", f'<a href="https://files.example.com/{wheel.name}">{wheel.name}</a>'
    )
    project = 'project = { name = "p", version = "1", requires-python = ">=3.8", dependencies = ["warm"] }\n'
    index = 'tool.uv.index = [{ url = "https://index.example.com/simple", default = true }]\n'
    write(world.project / "pyproject.toml", project + index)
    (world.home / ".local/bin").mkdir(parents=True)
    shutil.copy(need("uv"), world.home / ".local/bin")
    monkeypatch.setenv("PATH", f"{world.home}/.local/bin:{os.path.dirname(PYTHON)}:/usr/bin:/bin")
    ok(lab.bare(["uv", "sync"]))
    assert list(world.home.glob(".cache/uv/**/warm.py"))
    shutil.rmtree(".venv"), os.unlink("uv.lock")
    done = learn(world, ["uv", "sync"], "--env=UV_HTTP_RETRIES=0", answers="y\n" * 30)
    assert re.findall(r"Allow (.*)\?", done.stderr) == ["--host index.example.com", "--host files.example.com"]
    ok(done), shutil.rmtree(".venv"), ok(world.cli("home", "reset"))
    ok(world.run(["uv", "sync"], "-c", "stockade.toml"))


def test_a_miss_for_a_cache_is_no_denial_but_one_for_data_or_settings_is(world, tier):
    caches = ".cache/pip/http-v2/a", ".npm/_cacache/index-v5/a", ".cargo/registry/index/a", "go/pkg/mod/a"
    caches += ".cargo/.package-cache", ".local/state/tool/a", ".bun/install/cache/a", ".tool/store/a"
    mine = "data/cache/a", ".config/pip/pip.conf", ".cargo/config.toml", "go/src/a", ".tool/settings"
    for name in *caches, *mine, ".tool/store/CACHEDIR.TAG":
        write(world.home / name)
    found = explained(world, sh('cd; test -d .cargo; for name; do cat "$name"; done', *caches, *mine))
    assert set(found) == {("read", f"{world.home}/{name}") for name in mine}


def test_npm_is_not_offered_its_real_cache(world, tier, lab):
    index = "http://index.example.com"
    command = [
        need("npm"),
        "cache",
        "add",
        f"{index}/a.tgz",
        "--cache=~/.npm",
        "--fetch-retries=0",
        "--registry",
        index,
    ]
    with tarfile.open(lab.folder / "www/a.tgz", "w:gz") as archive:
        archive.add(write(world.outside / "package.json", '{"name": "a", "version": "1.0.0"}'), "package/package.json")
    ok(lab.bare(command))
    assert re.findall(r": (--.*)", world.run(command, "--explain").stderr) == ["--host index.example.com"]


def test_learn_neither_picks_up_nor_follows_a_file_that_a_sandbox_wrote(world, tier):
    canary = write(world.outside / "canary", "mine")
    ok(learn(world, ["ln", "-s", canary, "stockade.toml"]))
    assert (canary.read_text(), (world.project / "stockade.toml").is_symlink()) == ("mine", False)
    refused(learn(world, ["true"]), "stockade.toml exists")
    (world.project / "link.toml").symlink_to(canary)
    refused(learn(world, ["true"], "-o", "link.toml"), "leads out of")


@only("namespaces")
def test_a_socket_in_a_credential_store_is_marked_and_not_offered(world, tier):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path := f"{world.home}/.ssh/mock")
        server.listen()
        connect = python(f"import socket; socket.socket(socket.AF_UNIX).connect('{path}')")
        stderr = learn(world, connect, answers="y\n").stderr
        assert "not offered" in stderr and "Allow" not in stderr, stderr
        assert f"--socket {path}  (may hold credentials)" in world.run(connect, "--explain").stderr
