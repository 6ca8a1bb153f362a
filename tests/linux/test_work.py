"""Ordinary work gives the same result inside as outside."""

import os
import re
import shutil
import socket
import sys
import sysconfig
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from support import PATH, PYTHON, SECRET, bare, git, need, ok, only, python, sh, until, write

VERSION = "{}.{}.{}".format(*sys.version_info)
UV_PYTHON = f".local/share/uv/python/cpython-{VERSION}-linux-{os.uname().machine}-gnu"


@pytest.fixture(scope="session")
def stock(tmp_path_factory):
    """A Python and a Node that can be installed anywhere, and wheels of pytest, all from what this machine has."""
    top = tmp_path_factory.mktemp("stock")
    name = "python{}.{}".format(*sys.version_info)
    unneeded = shutil.ignore_patterns("test", "site-packages", "config-*", "idlelib", "EXTERNALLY-MANAGED")
    shutil.copytree(sysconfig.get_path("stdlib"), top / "python/lib" / name, ignore=unneeded)
    for library in Path(sys.base_prefix, "lib").glob("lib*.so*") if sys.base_prefix != "/usr" else ():
        shutil.copy(library, top / "python/lib", follow_symlinks=False)
    (top / "python/bin").mkdir()
    shutil.copy(PYTHON, top / "python/bin" / name)
    for alias in "python", "python3":
        (top / "python/bin" / alias).symlink_to(name)
    npm = Path(need("npm")).resolve()
    shutil.copytree(npm.parents[1], top / "node/lib/node_modules/npm")
    for part in "bin", "include", "share":
        (top / "node" / part).mkdir()
    shutil.copy(need("node"), top / "node/bin")
    (top / "node/bin/npm").symlink_to(f"../lib/node_modules/npm/bin/{npm.name}")
    if npm.is_relative_to("/usr/share/nodejs"):  # Debian's npm has its libraries beside it
        (top / "node/share/nodejs").symlink_to("/usr/share/nodejs")
    (top / "wheels").mkdir()
    for package in map(metadata.distribution, ("pytest", "pluggy", "iniconfig", "packaging", "pygments")):
        with zipfile.ZipFile(top / f"wheels/{package.name}-{package.version}-py3-none-any.whl", "w") as wheel:
            files = [str(f) for f in package.files if f.parts[0] != ".." and f.suffix != ".pyc"]
            for file in files:
                if file.endswith("/RECORD"):
                    wheel.writestr(file, "".join(f"{each},,\n" for each in files))
                else:
                    wheel.write(package.locate_file(file), file)
    return top


def install(source, target):
    shutil.copytree(source, target, symlinks=True, copy_function=os.link)


def test_the_project_gets_no_entry_but_the_commands(world, tier):
    flags = ["--deny", "absent", "--readonly", "vendor"] if tier == "namespaces" else []
    write(world.project / "vendor/lib")
    write(world.project / (".env" if tier == "namespaces" else ".env.example"))
    before = set(world.project.rglob("*"))
    ok(world.run(["true"], *flags))
    assert set(world.project.rglob("*")) == before
    process = world.start(sh("touch made; echo $(ls -A); sleep 60"), *flags)
    after = before | {world.project / "made"}
    assert set(process.stdout.readline().split()) == {path.name for path in after} - {"lib"}
    assert set(world.project.rglob("*")) == after
    process.kill()
    process.communicate()
    assert set(world.project.rglob("*")) == after


@pytest.mark.parametrize("manager", ["pyenv", "uv"])
def test_venv_and_pip(world, tier, stock, monkeypatch, manager):
    if manager == "pyenv":
        root = world.home / ".pyenv"
        install(stock / "python", root / "versions" / VERSION)
        write(root / "version", VERSION)
        write(
            root / "shims/python3", f'#!/bin/sh\nexec "{root}/versions/$(cat {root}/version)/bin/python3" "$@"', 0o755
        )
        programs = root / "shims"
    else:
        install(stock / "python", root := world.home / UV_PYTHON)
        (programs := world.home / ".local/bin").mkdir()
        (programs / "python3").symlink_to(root / "bin/python3")
    monkeypatch.setenv("PATH", f"{programs}:{PATH}")
    install(stock / "wheels", world.project / "wheels")
    script = """set -e; python3 -m venv .venv; .venv/bin/pip -q install --no-index --find-links wheels iniconfig
    .venv/bin/python -c 'import iniconfig, os, sys; print(os.path.realpath(sys.executable))'"""
    assert ok(world.run(sh(script))).startswith(str(root))


def test_npm_with_node_from_nvm_and_a_persistent_cache(world, tier, stock, monkeypatch):
    install(stock / "node", node := world.home / ".nvm/versions/node/v20")
    token = write(node / "etc/npmrc", f"//example.com/:_authToken={SECRET}")
    monkeypatch.setenv("PATH", f"{node}/bin:{PATH}")
    write(world.project / "dep/package.json", '{"name": "dep", "version": "1.0.0"}')
    write(world.project / "dep/index.js", "module.exports = 42")
    write(world.project / "test.js", "console.log(require('dep'), process.execPath)")
    write(world.project / "package.json", '{"scripts": {"test": "node test.js"}}')
    flags = [f"--env=npm_config_{key}" for key in ("offline=true", "update_notifier=false", "audit=false")]
    first = "npm pack ./dep && npm install ./dep-1.0.0.tgz && npm test"
    assert f"42 {node}/bin/node" in ok(world.run(sh(first), *flags))
    # The archive is gone, so only the cache can supply it.
    assert "42 " in ok(world.run(sh("rm -r node_modules dep-1.0.0.tgz && npm ci && npm test"), *flags))
    assert not (world.home / ".npm").exists()
    assert SECRET not in world.run(["cat", token]).stdout


def test_gcc_make_and_mktemp(world, tier):
    need("gcc"), need("make")
    write(world.project / "hello.c", '#include <stdio.h>\nint main(void) { puts("hello"); }')
    write(world.project / "Makefile", "test: hello\n\t@t=$$(mktemp) && ./hello > $$t && cat $$t && mktemp -d")
    *_, hello, folder = ok(world.run(["make", "-j2", "CC=gcc"])).splitlines()
    assert hello == "hello"
    assert not os.path.exists(folder)


def test_multiprocessing_threads_and_node_children(world, tier):
    code = """
import asyncio, multiprocessing, time
if __name__ == "__main__":
    for method in "fork", "spawn", "forkserver":
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.map(abs, [-1, -2]) == [1, 2]
    with multiprocessing.Manager() as manager:
        print(manager.dict(a=1)["a"])
    asyncio.run(asyncio.to_thread(time.sleep, 1))
"""
    assert ok(world.run([PYTHON, write(world.project / "work.py", code)])) == "1\n"
    script = "process.stdout.write(require('child_process').execSync('echo child'))"
    assert ok(world.run([need("node"), "-e", script])) == "child\n"


def test_rename_into_a_new_folder(world, tier):
    write(world.project / "a/file")
    flags = ["--deny", write(world.project / "a/secret")] if tier == "namespaces" else []
    ok(world.run(python("import os; os.makedirs('new/sub'); os.rename('a/file', 'new/sub/file')"), *flags))
    assert Path("new/sub/file").exists()


def test_the_private_home_lasts_and_the_real_one_is_untouched(world, tier):
    write(world.home / ".x.json", "real")
    ok(world.run(sh("mkdir ~/.x.lock && echo private > ~/.x.tmp && mv ~/.x.tmp ~/.x.json")))
    assert ok(world.run(sh("cat ~/.x.json; test -d ~/.x.lock"))) == "private\n"
    assert {path.name for path in world.home.iterdir()} == {".x.json", ".ssh", ".local", "code"}
    assert (world.home / ".x.json").read_text() == "real"
    assert world.run(sh("cat ~/.x.json"), cwd=world.outside).returncode == 1, "another project has another home"


@only("namespaces")
def test_a_private_loopback(world, tier):
    code = "import socket; s = socket.create_server(('localhost', 0)); socket.create_connection(s.getsockname())"
    ok(world.run(python(code)))


def test_programs_and_dotfiles_that_are_links_into_a_store(world, tier, monkeypatch):
    store = world.top / "store"
    (store / "abc-shell/bin").mkdir(parents=True)
    shell = shutil.copy(need("sh"), store / "abc-shell/bin/storesh")
    write(store / "def-tool/libexec/data", "from the store\n")
    tool = write(store / "def-tool/bin/tool", f"#!{shell}\ncat {store}/def-tool/libexec/data ~/.toolrc ~/.shown", 0o755)
    (profile := store / "ghi-profile/bin").mkdir(parents=True)
    for program in Path(shell), tool:
        (profile / program.name).symlink_to(program)
    (world.home / ".nix-profile").symlink_to(profile.parent)
    (world.home / ".toolrc").symlink_to(write(store / "jkl-rc", "copied\n"))
    (world.home / ".shown").symlink_to(write(store / "mno-rc", "granted\n"))
    monkeypatch.setenv("PATH", f"{world.home}/.nix-profile/bin:{PATH}")
    policy = 'extends = "project"\nhome.copy = ["~/.toolrc"]\naccess.read = ["~/.shown"]'
    assert ok(world.run(["tool"], "-s", policy)) == "from the store\ncopied\ngranted\n"


def test_a_static_program_runs_with_no_system_folder_at_all(world, tier):
    source = write(world.outside / "a.c", '#include <unistd.h>\nint main(void) { return 7 + !access("/bin/sh", 0); }')
    ok(bare([need("gcc"), "-static", "-o", "static", source]))
    assert world.run(["./static"], "-s", "access.read = ['.']").returncode == (7 if tier == "namespaces" else 8)


def test_uv_in_a_monorepo_with_env_and_a_database_socket(world, tier, stock, monkeypatch):
    install(stock / "python", world.home / UV_PYTHON)
    (world.home / ".local/bin").mkdir()
    shutil.copy(need("uv"), world.home / ".local/bin")
    monkeypatch.setenv("PATH", f"{world.home}/.local/bin:{PATH}")
    database = world.outside / "db.sock"
    world.spawn([need("redis-server"), "--port", "0", "--unixsocket", database, "--save", ""], cwd=world.outside)
    until(database.exists)
    git("init")
    install(stock / "wheels", world.project / "wheels")
    env = write(world.project / ".env", str(database))
    service = world.project / "services/api"
    project = '[project]\nname = "api"\nversion = "1"\ndependencies = ["pytest"]'
    write(service / "pyproject.toml", f"{project}\n[tool.uv]\nenvironments = [\"sys_platform == 'linux'\"]")
    write(
        service / "test_api.py",
        """
import socket, sys
def test_database():
    assert "/uv/python/" in sys.base_prefix
    with socket.socket(socket.AF_UNIX) as db:
        db.connect(open("../../.env").read())
        db.sendall(b"PING\\r\\n")
        assert db.recv(7) == b"+PONG\\r\\n"
""",
    )
    uv = ["uv", "run", "--offline", "--managed-python", "--no-index", "--find-links", "../../wheels", "pytest"]
    assert "1 passed" in ok(world.run(uv, "--read", "../../.env", "--socket", database, cwd=service))
    assert "1 failed" in world.run(uv, "--read", "../../.env", cwd=service).stdout
    done = world.run(sh("echo x >> .env || rm .env || mv .env y || chmod 0 .env"), "--read", ".env")
    if tier == "namespaces":
        assert (done.returncode, env.read_text()) == (1, str(database))
    else:
        assert ".env is writable as well" in done.stderr


def test_git_commits_and_a_debugger_traces(world, tier):
    need("git"), need("strace")
    script = "git init -q && echo a > a && git add -A && git -c user.name=T -c user.email=t@example.com commit -qm one"
    ok(world.run(sh(f"{script} && strace -o /dev/null true")))
    assert git("log", "--format=%s") == "one\n"


def test_a_restricted_token_shares_the_network(world, tier):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = python(f"import socket; socket.create_connection({server.getsockname()})")
        done = world.run(command, "-s", 'extends = "project"\nsandbox.token = "restricted"', quiet=False)
        assert (done.returncode, "network  open" in done.stderr) == (0, True)
        assert world.run(command).returncode == 1


def test_the_readmes_demo(world):
    done = bare([PYTHON, Path(__file__).parents[2] / "examples/demo.py"])
    assert re.findall(r"^  (worked|stopped)", ok(done), re.MULTILINE) == ["worked"] * 3 + ["stopped"] * 3
    assert "Ran 2 tests" in done.stderr
