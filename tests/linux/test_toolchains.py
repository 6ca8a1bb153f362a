"""Toolchains in the home give the same program as outside, and installers write into the private HOME."""

import os
import shutil
import zipfile
from pathlib import Path

import pytest
from support import PYTHON, SECRET, bare, need, ok, sh, write
from tools import on_path

pytestmark = pytest.mark.usefixtures("no_settings")
long = pytest.mark.long


def program(path, text):
    return write(path, f"#!/bin/sh\n{text}\n", 0o755)


def same(world, command, *flags, **options):
    outside = ok(bare(command, **options))
    assert ok(world.run(command, *flags, **options)) == outside
    return outside


def unpack(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    bare(["cp", "-rL", source, target])  # it complains of links to what is not installed
    return target


@pytest.fixture
def mise(world, toolchains, monkeypatch):
    def install(data):
        for version in "1", "2", "3":
            program(data / f"mise/installs/node/{version}.0.0/bin/node", f'echo "node {version}$FROM_MISE"')
        config = f'[tools]\nnode = "1.0.0"  # {SECRET}\n[env]\nODD_NAME = "{SECRET}"\n'
        write(world.home / ".config/mise/config.toml", config)
        (world.home / ".local/bin").mkdir(parents=True)
        shutil.copy(toolchains / "bin/mise", world.home / ".local/bin")
        on_path(monkeypatch, data / "mise/shims", world.home / ".local/bin")
        ok(bare(["mise", "reshim"]))

    return install


def test_mise_chooses_the_same_version_and_trusts_the_same_files(world, tier, mise, monkeypatch):
    monkeypatch.delenv("CI", raising=False)  # under which mise trusts every file
    mise(world.home / ".local/share")
    assert same(world, ["node"]) == "node 1\n"
    assert SECRET in ok(bare(["mise", "env"]))
    assert SECRET not in world.run(sh("mise env; cat ~/.config/mise/*")).stdout
    write(world.home / "code/.tool-versions", "node 2.0.0\n")
    assert same(world, ["node"]) == "node 2\n"
    write(world.project / "mise.toml", '[tools]\nnode = "3.0.0"\n[env]\nFROM_MISE = "!"\n')
    assert "not trusted" in bare(["node"]).stderr and "not trusted" in world.run(["node"]).stderr
    ok(bare(["mise", "trust"]))
    assert same(world, ["node"]) == "node 3!\n"
    write(world.project / "sub/mise.toml", '[env]\nFROM_MISE = "?"\n')
    world.run(sh("cd sub; mise trust"))
    assert "not trusted" in bare(["node"], cwd="sub").stderr


def test_mise_in_another_place_and_with_secrets_above_the_project(world, tier, mise, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(world.outside))
    mise(world.outside)
    assert same(world, ["node"]) == "node 1\n"
    above = write(world.home / "code/mise.toml", f'[tools]\nnode = "2.0.0"\n[env]\nOTHER = "{SECRET}"\n')
    ok(bare(["mise", "trust", above]))
    done = world.run(sh(f"node; cat {above}"))
    assert SECRET not in done.stdout
    assert f"--read {above}" in done.stderr
    done = world.run(["node"], "--read", above)
    assert (done.stdout, done.stderr) == ("node 2\n", "")


def test_maven_from_sdkman_starts_and_shows_no_password(world, tier, monkeypatch):
    top = world.home / ".sdkman/candidates/maven"
    maven = unpack(Path(need("mvn")).resolve().parents[1], top / "3")
    (top / "current").symlink_to("3")
    on_path(monkeypatch, top / "current/bin")
    assert str(top) in same(world, ["mvn", "-v"])
    server = f"<server><id>a</id><password>{SECRET}</password></server>"
    settings = write(maven / "conf/settings.xml", f"<settings><servers>{server}</servers></settings>")
    done = world.run(["cat", settings])
    assert SECRET not in done.stdout
    assert "<id>a</id>" in done.stdout if tier == "namespaces" else f"--read {settings}" in done.stderr
    assert SECRET in ok(world.run(["cat", settings], "--read", settings))


# The folder on PATH, what its program needs, what must stay out, and a variable.
LAYOUTS = [
    (".asdf/shims", ".asdf/installs/go/1/bin/go .asdf/plugins/go/bin/exec-env .tool-versions", ".asdf/downloads/x", ""),
    (".volta/bin", ".volta/tools/user/platform.json .volta/layout.v4", ".volta/hooks.json", ""),
    (".ghcup/bin", ".ghcup/ghc/9/lib/settings .ghcup/hls/2/lib/x", ".ghcup/config.yaml", ""),
    (".nvm/versions/node/v1/bin", ".nvm/nvm.sh .nvm/alias/default .nvm/versions/node/v2/bin/node", ".nvm/.npmrc", ""),
    (".dotnet", ".dotnet/sdk/9/x .dotnet/shared/x .dotnet/host/x", ".dotnet/corefx/cryptography/x509stores/my/x", ""),
    ("sdks/flutter/bin", "sdks/flutter/packages/x sdks/flutter/version", "sdks/flutter/notes", ""),
    ("sdks/android/tools", "sdks/android/platforms/x sdks/android/licenses/x", "sdks/android/keystore", "ANDROID_HOME"),
    ("bin", "go/pkg/mod/golang.org/toolchain@v0.0.1-go1.99/bin/go sdk/go1.98/bin/go", "go/pkg/mod/example.com/x", ""),
]


def test_each_layout_shows_what_its_program_needs_and_no_more(world, tier, monkeypatch):
    needed, private = [], []
    for folder, needs, other, variable in LAYOUTS:
        name = {".dotnet": "dotnet", "sdks/flutter/bin": "flutter"}.get(folder, "tool")
        needed += [program(world.home / folder / name, ""), *(write(world.home / each, "x") for each in needs.split())]
        private.append(write(world.home / other, SECRET))
        on_path(monkeypatch, world.home / folder)
        if variable:
            monkeypatch.setenv(variable, str((world.home / folder).parent))
    private.append(write(world.home / ".nvm/versions/node/v2/etc/npmrc", f"_authToken={SECRET}"))
    same(world, sh('cd && cat "$@"', *(path.relative_to(world.home) for path in needed)))
    assert SECRET not in world.run(["cat", *private]).stdout


def test_a_link_in_a_toolchain_or_above_the_project_shows_nothing_else(world, tier):
    private = write(world.outside / "notes", SECRET)
    (world.home / ".sdkman").mkdir()
    (world.home / ".sdkman/candidates").symlink_to(world.outside)
    (world.home / "code/.tool-versions").symlink_to(private)
    paths = private, world.home / ".sdkman/candidates/notes", "../.tool-versions"
    assert ok(bare(["cat", *paths])) == SECRET * 3
    assert world.run(["cat", *paths]).stdout == ""


def wheel(folder, name, version):
    folder.mkdir(exist_ok=True)
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path := folder / f"{name}-{version}-py3-none-any.whl", "w") as made:
        made.writestr(f"{name}.py", f"def main(): print('{name} {version}')")
        made.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        made.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        made.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name} = {name}:main\n")
        made.writestr(f"{info}/RECORD", "")
    return path


def test_installs_go_into_the_private_home_and_run_from_there(world, tier, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    pip = next(Path(need("pip")).parents[1].glob("lib/*/site-packages/pip"))
    shutil.copytree(pip, world.project / "pip")
    install = f"{PYTHON} -m pip install -q --user --no-index --break-system-packages"
    ok(bare(sh(f"{install} {wheel(world.outside, 'bypip', 1)} {wheel(world.outside, 'yours', 1)}")))
    shutil.copy(need("uv"), world.home / ".local/bin")
    on_path(monkeypatch, world.home / ".local/bin")
    write(world.project / "n/package.json", '{"name": "n", "version": "1.0.0", "bin": {"bynpm": "n.sh"}}')
    program(world.project / "n/n.sh", "echo bynpm 1")
    script = f"""set -e; {install} {wheel(world.project, "bypip", 2)}; npm i -g --offline ./n
    uv tool install --offline --python {PYTHON} {wheel(world.project, "byuv", 1)}"""
    ok(world.run(sh(script)))
    assert ok(world.run(sh("bypip; yours; byuv; bynpm"))) == "bypip 2\nyours 1\nbyuv 1\nbynpm 1\n"
    assert ok(world.run(["byuv"])) == "byuv 1\n"
    assert ok(bare(["bypip"])) == "bypip 1\n"
    assert sorted(os.listdir(world.home / ".local/bin")) == ["bypip", "uv", "yours"]


def test_the_projects_environment_stays_first_and_the_users_choice_wins(world, tier, monkeypatch):
    program(world.project / ".venv/bin/tool", "echo project")
    on_path(monkeypatch, world.project / ".venv/bin")
    script = "mkdir -p $XDG_BIN_HOME; cp /bin/false $XDG_BIN_HOME/tool; tool; echo $GOPATH $npm_config_prefix"
    assert ok(world.run(sh(script), "--env", "GOPATH=/x", "--env", "NPM_CONFIG_PREFIX=/y")) == "project\n/x\n"


JAVA = """public class A { public static void main(String[] a) throws Exception {
  java.io.File.createTempFile("abc", null);
  System.out.println(System.getProperty("user.home").equals(System.getenv("HOME")) + System.getProperty("own"));
} }"""


def test_java_and_tmux_use_the_private_folders(world, tier, monkeypatch):
    (temp := world.top / "t 'm\"").mkdir()
    monkeypatch.setenv("TMPDIR", str(temp))
    java = [need("java"), write(world.project / "A.java", JAVA)]
    assert ok(world.run(java, "--env", "JAVA_TOOL_OPTIONS=-Down=1")) == "true1\n"
    world.landlock_tier_needs(9)
    script = f"{need('tmux')} start-server \\; display -p '#{{socket_path}}'"
    assert ok(world.run(sh(script))).startswith("/tmp/tmux-" if tier == "namespaces" else str(temp))


def test_java_gets_no_options_where_both_folders_are_in_their_usual_places(world, namespaces, lab, monkeypatch):
    java = [need("java"), "--version"]
    assert "JAVA_TOOL_OPTIONS" in world.run(java).stderr
    monkeypatch.setenv("HOME", str(lab.folder))  # as the test network's /etc/passwd has it
    monkeypatch.setenv("XDG_STATE_HOME", str(world.outside))
    assert (done := world.run(java)).returncode == 0 and not done.stderr


@long
def test_cargo_go_pnpm_and_gem_install(world, tier, more_toolchains, monkeypatch):
    for folder in ".cargo/bin", "go/bin", ".local/share/pnpm":
        on_path(monkeypatch, program(world.home / folder / "yours", "").parent)
    write(world.home / ".cargo/config.toml", '[alias]\nput = "install --offline --path"\n')
    write(world.project / "c/Cargo.toml", '[package]\nname = "bycargo"\nversion = "1.0.0"\n')
    write(world.project / "c/src/main.rs", 'fn main() { println!("cargo"); }')
    write(world.project / "go.mod", "module example.com/bygo\ngo 1.20\n")
    write(world.project / "main.go", 'package main\nimport "os"\nfunc main() { os.Stdout.WriteString("go\\n") }')
    write(world.project / "n/package.json", '{"name": "n", "version": "1.0.0", "bin": {"bypnpm": "n.sh"}}')
    program(world.project / "n/n.sh", "echo pnpm")
    write(world.project / "bin/bygem", "puts 'gem'")
    spec = "s.name = s.summary = s.author = 'g'; s.version = '1'; s.files = ['bin/bygem']; s.executables = ['bygem']"
    write(world.project / "g.gemspec", f"Gem::Specification.new {{ |s| {spec} }}")
    script = "set -e; cargo put c; go install .; pnpm add -g $PWD/n; gem build g.gemspec; gem install --local g-1.gem"
    ok(world.run(sh(script)))
    assert ok(world.run(sh("bycargo; bygo; bypnpm; bygem"))) == "cargo\ngo\npnpm\ngem\n"


@long
def test_dotnet_in_the_home_builds_a_program(world, tier, more_toolchains, monkeypatch):
    root = unpack(more_toolchains / "lib/dotnet", world.home / ".dotnet")
    on_path(monkeypatch, root)
    write(
        world.home / ".nuget/NuGet/NuGet.Config",
        "<configuration><packageSources><clear/></packageSources></configuration>",
    )
    script = """set -e; export DOTNET_CLI_TELEMETRY_OPTOUT=1 UseAppHost=false; dotnet new sln
    for name in a b; do dotnet new console --no-restore -o $name; dotnet sln add $name; done
    dotnet build; dotnet run --no-build --project a"""
    assert "Hello, World!" in ok(world.run(sh(script), "--env", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1"))


@long
def test_an_unpacked_jdk_gradle_and_fnm(world, tier, more_toolchains, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(unpack(Path(need("java")).resolve().parents[1], world.home / "sdks/jdk")))
    gradle = unpack((more_toolchains / "bin/gradle").resolve().parents[1], world.home / "sdks/gradle")
    on_path(monkeypatch, gradle / "bin")
    assert f"{world.home}/sdks/jdk" in ok(world.run(["gradle", "--version"]))
    for version in "1", "2":
        program(world.home / f".local/share/fnm/node-versions/v{version}.0.0/installation/bin/node", f"echo {version}")
    ok(bare(["fnm", "default", "1"]))
    assert same(world, ["bash", "-c", 'eval "$(fnm env --shell bash)"; node; fnm exec --using 2 node']) == "1\n2\n"


def test_under_nvm_npm_installs_privately_without_the_variable_that_nvm_refuses(world, tier, monkeypatch):
    monkeypatch.setenv("NVM_DIR", str(world.home / ".nvm"))
    home, prefix, variables = ok(world.run(sh(f"echo $HOME; {need('npm')} prefix -g; env"))).split("\n", 2)
    assert (prefix, "npm_config_prefix" in variables) == (f"{home}/.installed", False)


def test_go_keeps_its_path_where_the_users_programs_are(world, tier, monkeypatch):
    write(world.home / "go/bin/lint", "#!/bin/sh\necho linted\n", 0o755)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{world.home}/go/bin")
    assert ok(world.run(sh("${GOPATH:-$HOME/go}/bin/lint; echo ${GOBIN#$HOME}"))) == "linted\n/.installed/bin\n"


def test_mise_finds_its_other_files_above_the_project(world, tier):
    for name in "mise.local.toml", ".config/mise.toml", ".config/mise/config.toml", ".mise/config.toml":
        file = write(world.project.parent / name, '[tools]\nnode = "18"\n')
        assert ok(world.run(["cat", file])) == file.read_text()
        write(file, '[env]\nEXAMPLE = "private"\n')
        assert world.run(["cat", file]).stdout == ""
        file.unlink()


def test_packages_in_the_usual_place_of_a_private_home_are_still_found(world, tier):
    make = "import os, site; os.makedirs(at := site.getusersitepackages()); open(f'{at}/mine.py', 'w')"
    ok(world.run(["env", "-u", "PYTHONUSERBASE", "/usr/bin/python3", "-c", make]))
    ok(world.run(["/usr/bin/python3", "-c", "import mine"]))
