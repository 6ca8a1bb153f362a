"""Reading policies, and `stockade policy`."""

import os
import pickle
import tomllib
from pathlib import Path

import pytest
from support import SECRET, bare, ok, refused, sh, write

from stockade import Policy, PolicyError

SANDY = Path(__file__).resolve().parents[2] / "shared" / "sandy-configs"
FULL = """\
extends = "project"
[sandbox]
token = "appcontainer"
best_effort = false
[access]
read = ["~/data", "-~/.nvm"]
write = ["out"]
execute = ["/opt/tools"]
append = ["audit.log"]
delete = ["scratch"]
all = ["${PROJECT}/x"]
sockets = ["${TMPDIR}/agent"]
readonly = ["vendor"]
deny = ["~/.ssh"]
hide = [".secret.*", "!.secret.example"]
[allow]
network = true
lan = true
localhost = true
stdin = false
[network]
hosts = ["API.example.com.", "*.example.org", "git.example.com:22", "[::1]:80"]
host_ports = [5432]
publish = [3000]
[secrets.EXAMPLE_API_KEY]
hosts = ["api.example.com"]
optional = true
[home]
keep = "temp"
copy = ["-~/.claude/CLAUDE.md"]
login = [".claude/.credentials.json"]
[command.codex]
args = ["--sandbox", "danger-full-access"]
[environment]
pass = ["EXTRA_*"]
set = { CI = "1", "ODD NAME" = "a\\"b\\n" }
[limit]
timeout = 1.5
memory = 4096
processes = 10
[linux]
tier = "auto"
[windows]
use_app_container = true
use_minifilter = "required"
network_access = "full"
fail_on_error = true
"""


def shown(world, *args):
    return tomllib.loads(ok(world.cli("policy", "show", *args)))


def test_every_key_reads_and_show_prints_an_equal_policy(world):
    document = shown(world, "-s", FULL)
    assert document["access"]["read"] == [f"{world.home}/data", f"-{world.home}/.nvm"]
    assert document["access"]["write"] == [f"{world.project}/out"]
    assert document["access"]["sockets"] == [f"{world.temp}/agent"]
    assert document["network"]["hosts"][0] == "api.example.com"
    assert document["secrets"] == {"EXAMPLE_API_KEY": {"hosts": ["api.example.com"], "optional": True}}
    assert document["environment"]["set"]["ODD NAME"] == 'a"b\n'
    assert shown(world, "-s", ok(world.cli("policy", "show", "-s", FULL))) == document


def test_layers_add_lists_and_override_scalars(world):
    write(world.outside / "base.toml", '[access]\nread = ["/a"]\n[limit]\ntimeout = 1\nmemory = 5')
    top = write(world.outside / "sub/top.toml", 'extends = "../base.toml"\naccess.read = ["b"]\nlimit.timeout = 2')
    document = shown(world, "-p", "project", "-c", top, "--read", "/c", "--memory", "6")
    assert document["access"]["read"] == ["/a", f"{world.project}/b", "/c"]
    assert document["access"]["all"] == [str(world.project)]
    assert document["limit"] == {"timeout": 2, "memory": 6}


def test_a_users_profile_may_extend_the_shipped_one_of_its_name(world):
    write(world.home / ".config/stockade/profiles/project.toml", 'extends = "project"\nlimit.memory = 7')
    document = shown(world)
    assert (document["limit"], document["access"]["all"]) == ({"memory": 7}, [str(world.project)])


def test_a_policy_file_in_the_project_is_not_picked_up(world):
    ok(world.cli("policy", "init"))
    with open("stockade.toml", "a") as file:
        file.write("memory = 7\n")
    assert "limit" not in shown(world)
    assert shown(world, "-c", "stockade.toml")["limit"] == {"memory": 7}


def test_init_writes_a_policy_that_runs_and_overwrites_nothing(world):
    ok(world.cli("policy", "init"))
    ok(world.cli("policy", "check", "stockade.toml"))
    assert ok(world.run(["echo", "hi"], "-c", "stockade.toml")) == "hi\n"
    write(world.project / "stockade.toml", "# mine")
    refused(world.cli("policy", "init"), "stockade.toml", "exists")
    assert Path("stockade.toml").read_text() == "# mine"


@pytest.mark.parametrize("prefix", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_bom_and_crlf_read_the_same(world, prefix, newline):
    Path("p.toml").write_bytes(prefix + FULL.encode().replace(b"\n", newline))
    assert Policy.load("p.toml") == Policy.parse(FULL) != Policy.profile("project")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[access]\nraed = []", ["access.raed", "'access.read'"]),  # G1
        ("[acess]\nread = []", ["acess", "'access'"]),
        ("timeout = 5", ["'limit.timeout'"]),
        ("[allow]\ntimeout = 5", ["'limit.timeout'"]),
        ('[access]\nextends = "project"', ["above the first section"]),
        ("[secrets.KEY]\nhost = []", ["secrets.KEY.hosts"]),
        ('[access]\nread = "/usr"', ["access.read", "a list"]),
        ('[access]\nread = [""]', ["access.read", "a path"]),
        ("[access]\nread = [1]", ["access.read", "text"]),
        ("access = 1", ["[access]"]),
        ('[allow]\nnetwork = "false"', ["allow.network", "true or false"]),
        ("[limit]\nmemory = true", ["limit.memory"]),
        ("[limit]\nmemory = -1", ["limit.memory"]),
        ("[limit]\ntimeout = nan", ["limit.timeout"]),
        ("[windows]\nuse_minifilter = 1", ["required"]),
        ('[sandbox]\ntoken = "app"', ["'appcontainer'"]),
        ('[access]\nread = ["C:\\Users\\me"]', ["backslash", "single quotes"]),
        ('[access]\nread = ["C:\\temp\\new"]', ["backslash", "single quotes"]),
        ('[access]\nread = ["C:\\"]', ["backslash"]),
        ("[access]\nread = ['C:\\data']", ["Windows path", "--platform windows"]),
        ('[access]\nread = ["${NOT_SET}/x"]', ["NOT_SET"]),
        ('[access]\ndeny = ["*.pem"]', ["hide"]),
        ('[access]\ndeny = ["$HOME/.ssh"]', ["braces"]),
        ('[access]\nhide = ["**.pem"]', ["**/*.pem"]),
        ('[access]\ndeny = ["~other/x"]', ["not expanded"]),
        ('[network]\nhosts = ["https://example.com"]', ["example.com:22"]),
        ("[network]\npublish = [70000]", ["port"]),
        ('[home]\ncopy = ["/etc/passwd"]', ["below the home"]),
        ('[home]\nlogin = ["../x"]', ["below the home"]),
        ("[allow]\nnamed_pipes = true", ["restricted"]),
        ("[registry]\nread = []", ["restricted"]),
        ('sandbox.token = "restricted"\nallow.network = false', ["appcontainer"]),
        ('sandbox.token = "appcontainer"\nwindows.use_app_container = false', ["contradicts"]),
        ('allow.network = true\nwindows.network_access = "none"', ["contradicts"]),
        ('extends = "bad.toml"', ["circle"]),
        ('extends = "nothing"', ["project"]),
        ('extends = ["project"]', ["extends"]),
        pytest.param("x = " + "[" * 5000, ["nested"], id="deep"),
        pytest.param("#" * (1 << 20) + "\n", ["1 MB"], id="large"),
        pytest.param(f"access.read = {[f'/{n}' for n in range(10_001)]}", ["10,000"], id="many"),
    ],
)
def test_a_bad_policy_names_the_file_and_the_cause(world, text, words):
    write(world.project / "bad.toml", text)
    with pytest.raises(PolicyError) as caught:
        Policy.load("bad.toml")
    for word in "bad.toml", *words:
        assert word in str(caught.value)


def test_g1_a_misspelt_key_runs_nothing_and_an_empty_list_grants_nothing(world, tier):
    note = write(world.project / "note", SECRET)
    refused(world.run(["touch", "ran"], "-s", 'extends = "project"\naccess.dney = ["note"]'), "access.deny")
    assert not Path("ran").exists()
    assert ok(world.run(["cat", note], "-s", "allow.system_dirs = true\naccess.read = ['.']")) == SECRET
    done = world.run(["cat", note], "-s", "allow.system_dirs = true\naccess.read = []\naccess.all = []")
    assert (done.returncode, done.stdout) == (1, "")


def test_files_that_are_no_policy_are_refused(world):
    Path("wide.toml").write_text("[limit]", encoding="utf-16")
    refused(world.cli("policy", "check", "wide.toml"), "UTF-8")
    refused(world.cli("policy", "check", "/dev/zero"), "1 MB")
    refused(world.cli("policy", "check", "."), "directory")
    refused(world.cli("policy", "check", "absent.toml"), "absent.toml")
    refused(world.cli("policy", "check", write(world.outside / "p", "access.read = ['gone']")), "does not exist")


def test_ten_thousand_rules_run(world, tier):
    for n in range(9_900):
        (world.outside / str(n)).write_text(str(n))
    rules = [f"{world.outside}/{n}" for n in range(9_899)]
    policy = write(world.top / "p.toml", f"allow.system_dirs = true\naccess.read = {rules}")
    assert world.run(["cat", world.outside / "9898", world.outside / "9899"], "-c", policy).stdout == "9898"


def test_windows_policies_check_on_linux(world):
    text = r"""
    sandbox.token = "restricted"
    access.read = ['C:\$Recycle.Bin', '${APPDATA}\x']
    registry.write = ['HKCU\A']
    """
    ok(world.cli("policy", "check", "--platform", "windows", write(world.outside / "w.toml", text)))


def test_sandys_own_files_check(world):
    if not os.access(SANDY, os.R_OK):
        pytest.skip("Sandy's sample files are not beside this checkout")
    files = list(SANDY.glob("*.toml"))
    assert len(files) >= 4
    for file in files:
        ok(world.cli("policy", "check", file, "--platform", "windows"))


def test_the_windows_section_changes_nothing_on_linux(world):
    text = 'extends = "project"\n[windows]\nuse_app_container = false\nnetwork_access = "full"\nfail_on_error = false'
    assert ok(world.run([], "--dry-run", "-s", text)) == ok(world.run([], "--dry-run"))


def test_the_project_is_the_work_tree_and_never_the_home_folder(world):
    (world.home / ".git").mkdir()
    (world.project / "sub").mkdir()
    os.chdir("sub")
    assert shown(world)["access"]["all"] == [f"{world.project}/sub"]
    write(world.project / ".git", "gitdir: elsewhere")
    assert shown(world)["access"]["all"] == [str(world.project)]
    for folder in world.home, world.top, "/":
        refused(world.run(sh("true"), cwd=folder), "cannot be the project")


def test_policies_are_immutable_values(world):
    policy = Policy.profile("project", root=world.outside)
    wider = policy.extend(read=[Path("-data")], timeout=5, env={"TOKEN": SECRET})
    assert policy == Policy.profile("project", root=world.outside) != wider
    assert pickle.loads(pickle.dumps(wider)) == wider
    assert wider == policy.extend(read=f"{world.outside}/-data", timeout=5, env=[f"TOKEN={SECRET}"])
    assert len({policy, wider, wider.extend()}) == 2
    assert SECRET not in repr(wider)
    with pytest.raises(AttributeError):
        policy.timeout = 1
    with pytest.raises(PolicyError, match="'read'"):
        policy.extend(raed=["/"])


def test_policy_allow_remembers_flags_for_this_project_until_forget(world):
    note = write(world.outside / "note", "text")
    (world.project / ".git").mkdir()
    (world.project / "sub").mkdir()
    ok(world.cli("policy", "allow", "--read", os.path.relpath(note, "sub"), "--env", f"A={SECRET}", cwd="sub"))
    ok(world.cli("policy", "allow", "--timeout", "90", "--env", "B"))
    refused(world.cli("policy", "allow", "--read", "absent"), "does not exist")
    refused(world.cli("policy", "allow", "--host", "not a host"), "host")
    refused(world.cli("policy", "allow"), "flags")
    done = world.run(sh(f"cat {note}; echo $A"), quiet=False)
    assert ok(done) == f"text{SECRET}\n"
    assert ("--timeout 90" in done.stderr, SECRET in done.stderr) == (True, False)
    assert world.run(["cat", note], cwd=world.key.parent).returncode == 1
    ok(world.cli("policy", "forget"))
    assert world.run(["cat", note]).returncode == 1
    assert "nothing" in world.cli("policy", "forget").stderr


def test_the_permissive_profile_denies_the_agents_logins_and_other_stores(world, tier):
    names = ".gemini/gemini-credentials.json", ".claude.json", ".config/sops/age/keys.txt"
    files = [write(world.home / ".gemini/GEMINI.md", "plain"), *(write(world.home / name, SECRET) for name in names)]
    assert ok(bare(["cat", *files])).count(SECRET) == 3
    assert world.run(["cat", *files], "-p", "permissive").stdout == "plain"


def test_a_mapping_takes_text_and_for_a_secret_a_list_of_hosts(world):
    listed = Policy().extend(secret=["K=a.example.com", "K=b.example.com"])
    assert Policy().extend(secret={"K": ["a.example.com", "b.example.com"]}) == listed
    for keyword, value in ("env", {"A": None}), ("env", {"A": ["x"]}), ("env", [None]), ("secret", {"K": []}):
        with pytest.raises(PolicyError, match=f"{keyword}.* text"):
            Policy().extend(**{keyword: value})


@pytest.mark.parametrize("text", ['raed = ["/"]', 'timeout = "soon"', "host = ["])
def test_a_bad_remembered_file_is_named_with_its_remedy(world, text):
    ok(world.cli("policy", "allow", "--timeout", "90"))
    (file,) = world.home.glob(".config/stockade/projects-v1/*")
    write(file, text)
    refused(world.run(["true"]), file, "stockade policy forget")
    ok(world.cli("policy", "forget"))


def test_only_policies_are_listed_as_profiles(world):
    for name in "README.md", "mine.toml":
        write(world.home / ".config/stockade/profiles" / name)
    refused(world.run(["true"], "-p", "none"), "There are: claude, codex, gemini, mine, permissive, project.")
