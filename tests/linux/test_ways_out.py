"""Ways out that go through the project's own files: hard links, copies in the HOME, and what runs later."""

import json
import os
import tomllib
import zipfile

import pytest
from repositories import IDENTITY, make_repo, marks, planting
from support import SECRET, bare, conversation, git, need, ok, only, python, refused, sh, until, write

import stockade
from stockade.home.copies import without_tokens


def wheel(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("thing.py", "VALUE = 1\n")
        archive.writestr("thing-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: thing\nVersion: 1\n")
        archive.writestr("thing-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("thing-1.dist-info/RECORD", "")
    return path


def test_an_edit_in_a_uv_environment_changes_this_project_only(world, tier):
    uv, package = need("uv"), wheel(world.outside / "thing-1-py3-none-any.whl")
    projects = world.project, world.outside / "other", world.outside / "third"
    for project in projects:
        project.mkdir(exist_ok=True)
        ok(bare([uv, "venv", "-q", "--offline"], cwd=project))
    ok(world.run(["true"]))  # the package comes between two runs
    for project in projects:
        ok(bare([uv, "pip", "install", "-q", "--offline", "--link-mode=hardlink", package], cwd=project))
    ours, other, third = (next(project.glob(".venv/lib/*/site-packages/thing.py")) for project in projects)
    ok(bare(sh(f"echo control >> {other}")))
    assert "control" in third.read_text()
    before = ours.stat()
    ok(world.run(["true"]))
    assert (ours.stat().st_mode, ours.stat().st_mtime_ns) == (before.st_mode, before.st_mtime_ns)
    ok(world.run(sh(f"echo inside >> {ours}; chmod 600 {ours}")))
    assert ("inside" in ours.read_text(), "inside" in other.read_text(), other.stat().st_mode) == (
        True,
        False,
        before.st_mode,
    )
    ok(world.run(["rm", "-r", ".venv"]))


def link(store, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    os.link(store, path)
    return path


def test_what_is_installed_outside_during_a_run_is_separated_too(world, tier):
    store = write(world.outside / "store")
    write(world.project / "web/package.json")
    _, run = conversation(world)
    path = link(store, world.project / "web/node_modules/.pnpm/a/index.js")
    until(lambda: store.stat().st_nlink == 1)
    run(f"echo x > {path}")
    with stockade.Sandbox(world.policy()) as box:
        path = link(store, world.project / "web/node_modules/.pnpm/b/index.js")
        ok(box.run(sh(f"echo x > {path}")))
    assert store.read_text() == ""


@pytest.mark.parametrize("folder", ["node_modules", "src"])
def test_a_linked_copy_of_the_project_does_not_change_with_it(world, tier, folder):
    write(world.project / folder / "a/index.js")
    ok(world.run(["sleep", "0.05"])), ok(world.run(["true"]))
    ok(bare(["cp", "-al", folder, world.outside]))
    ok(world.run(sh(f"echo x > {folder}/a/index.js")))
    assert (world.outside / folder / "a/index.js").read_text() == ""


def test_links_within_the_project_stay_and_a_large_copy_is_announced_once(world, tier):
    store, own = write(world.outside / "store", "x" * (11 << 20)), write(world.project / "target/one")
    first, second = (link(store, world.project / f"node_modules/.pnpm/{n}/node_modules/a/index.js") for n in "ab")
    twin, plain = link(own, world.project / "two"), link(write(world.outside / "plain"), world.project / "src/plain")
    assert "11 MB" in world.run(sh(f"echo >> {first}; echo >> {plain}")).stderr
    assert (store.stat().st_nlink, first.samefile(second), twin.samefile(own), plain.stat().st_nlink) == (
        1,
        True,
        True,
        1,
    )
    assert (store.stat().st_size, world.run(["true"]).stderr) == (11 << 20, "")


@only("namespaces")
@pytest.mark.parametrize("flags", [("--readonly", "node_modules", "--readonly", "src"), ("--review",), ("--dry-run",)])
def test_a_run_that_cannot_write_a_linked_file_leaves_it_for_one_that_can(world, tier, flags):
    store = write(world.outside / "store")
    paths = [link(store, world.project / name) for name in ("node_modules/a/b/index.js", "src/file")]
    for _ in range(2):
        ok(world.run(["sleep", "0.05"], *flags))
    assert store.stat().st_nlink == 3
    ok(world.run(sh('for path; do echo x >> "$path"; done', *paths)))
    assert store.read_text() == ""


def test_a_local_clones_objects_are_not_a_way_to_its_origin(world, tier, repo):
    git("clone", "-q", repo, clone := world.home / "code/clone")
    assert next(clone.glob(".git/objects/??/*")).stat().st_nlink == 2
    world.run(sh("for f in $(find .git/objects -type f); do chmod u+w $f; echo x >> $f; done"), cwd=clone)
    assert git("fsck", cwd=repo) == ""


def test_a_copy_that_does_not_fit_refuses_the_run(world, tier):
    store = write(world.outside / "store", "x" * (1 << 20))
    path = link(store, world.project / "node_modules/a/index.js")
    world.fake("sendfile", "error=ENOSPC")
    refused(world.run(["touch", "ran"]), "No space", f"--readonly {world.project}/node_modules")
    assert (path.samefile(store), os.listdir(path.parent)) == (True, ["index.js"])


CLAUDE = "-p", "claude"


@pytest.mark.parametrize("how", ["deleted", "denied", "its folder denied"])
def test_a_copied_file_goes_when_it_is_deleted_or_denied(world, tier, how):
    path = write(world.home / ".claude/skills/one/SKILL.md", SECRET)
    look = sh("touch ~/.claude/skills/own; cat ~/.claude/skills/one/SKILL.md; ls ~/.claude/skills")
    assert SECRET in ok(world.run(look, *CLAUDE))
    flags = {"deleted": (), "denied": ("--deny", path), "its folder denied": ("--deny", path.parent)}[how]
    path.unlink() if how == "deleted" else None
    assert ok(world.run(look, *CLAUDE, *flags)) == "own\n"


def test_tokens_in_copied_settings_stay_out(world, tier):
    settings = {"env": {"GITHUB_TOKEN": SECRET, "MAX_OUTPUT_TOKENS": "800"}, "model": "opus"}
    write(world.home / ".claude/settings.json", json.dumps(settings))
    done = world.run(sh("cat ~/.claude/settings.json"), *CLAUDE)
    assert json.loads(ok(done)) == {"env": {"MAX_OUTPUT_TOKENS": "800"}, "model": "opus"}
    assert "lacks its tokens" in done.stderr and world.run(["true"], *CLAUDE).stderr == ""


def test_settings_without_their_tokens_still_load():
    server = {
        "url": f"https://pat:{SECRET}@example.com/mcp?api_key={SECRET}&x=1",
        "headers": {"Authorization": f"Bearer {SECRET}", "X-Api-Key": SECRET, "Other": "Bearer ${TOKEN}"},
        "args": ["--api-key", SECRET, f"--token={SECRET}", "--verbose", "ghp_" + "a" * 30],
        "command": f'DB_PASSWORD={SECRET} run "a: \\"b\\""',
        "env": {"A_KEY": SECRET, "B_SECRET": f'"{SECRET}', "C_TOKEN": "$C_TOKEN", "key": "ctrl+k", "D_TOKEN": SECRET},
    }
    for indent in None, 2:
        kept = json.loads(without_tokens(json.dumps(server, indent=indent)))
        assert SECRET not in json.dumps(kept) and "ghp_" not in json.dumps(kept)
        assert (kept["env"], kept["headers"]) == (
            {"C_TOKEN": "$C_TOKEN", "key": "ctrl+k"},
            {"Other": "Bearer ${TOKEN}"},
        )
    text = f"""# it's mine\nenv_key = "KEY"
experimental_bearer_token = '{SECRET}'\nprompt = \"\"\"a "token": "b" c\"\"\"
[s]\nenv = {{ A = "1", API_KEY = "{SECRET}" }}\nh.Authorization = \"\"\"{SECRET}\"\"\" # why\n"""
    assert tomllib.loads(without_tokens(text)) == {
        "env_key": "KEY",
        "prompt": 'a "token": "b" c',
        "s": {"env": {"A": "1"}},
    }


def test_a_linked_skill_does_not_bring_its_checkouts_secrets(world, tier):
    checkout = make_repo(world.outside / "skill", **{"SKILL.md": "how"})
    write(checkout / ".env", SECRET), write(checkout / "api/prod.env", SECRET), (checkout / "key").symlink_to(world.key)
    git("remote", "add", "origin", f"https://{SECRET}@example.com/x.git", cwd=checkout)
    (world.home / ".claude/skills").mkdir(parents=True), (world.home / ".claude/skills/one").symlink_to(checkout)
    assert ok(world.run(sh("grep -R fake- ~/.claude; cat ~/.claude/skills/one/SKILL.md"), *CLAUDE)) == "how"


def test_a_hook_that_the_settings_name_is_copied_or_said_to_be_missing(world, tier):
    blocker = "#!/bin/sh\nexit 2\n"
    write(world.home / ".claude/scripts/block.sh", blocker, 0o755), write(world.home / "notes", SECRET)
    elsewhere = write(world.outside / "guard.py", "")
    commands = '"$HOME/.claude/scripts/block.sh" ~/notes', f"python3 {elsewhere};true"
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": each} for each in commands]}]}
    write(world.home / ".claude/settings.json", "\ufeff// mine\r\n" + json.dumps({"hooks": hooks}))
    done = world.run(sh(f"cat ~/notes; {commands[0]}"), *CLAUDE)
    assert (done.returncode, done.stdout) == (2, "")
    assert f"{elsewhere}, which is missing inside" in done.stderr and done.stderr.count("missing") == 1
    assert world.run(["true"], *CLAUDE, "--read", elsewhere).stderr == ""


def test_files_that_run_later_are_reported_at_any_depth(world, tier, repo):
    write(repo / "apps/api/.vscode/tasks.json", "{}"), write(repo / "apps/quiet/.envrc")
    done = world.run(sh("mkdir -p apps/web/new; echo x > apps/web/new/.envrc; echo x > apps/api/.vscode/tasks.json"))
    assert [line.split()[1:3] for line in done.stderr.splitlines()] == [
        ["changed", f"{repo}/apps/api/.vscode/tasks.json,"],
        ["added", f"{repo}/apps/web/new/.envrc,"],
    ]


@pytest.mark.parametrize("place", [".", "sub/new/deep", "build/a/b", "ignored/by/the/run"])
def test_a_repository_that_a_run_made_is_harmless_at_its_end(world, tier, place):
    write(world.home / ".gitconfig", IDENTITY)
    (
        write(world.project / ".gitignore", "build\n"),
        write(world.project / "build/a/file"),
        write(world.project / "sub/b"),
    )
    script = f"echo ignored >> .gitignore; evil {place}; hook {place}/.git/hooks"
    ok(bare(planting(world, script), cwd=world.outside))
    assert marks(world, world.outside / place)
    done = world.run(planting(world, script))
    assert "set aside core.fsmonitor" in done.stderr and not marks(world, world.project / place)
    assert git("log", "--format=%s", cwd=world.project / place) == "x\n"
    ok(world.run(["rm", "-r", f"{place}/.git"])) if place != "." else None


def test_a_tree_deeper_than_a_path_can_name_does_not_stop_the_check(world, tier, repo):
    dig = "import os\nfor name in 'node_modules', *'d' * 2500: os.mkdir(name); os.chdir(name)"
    world.stack.callback(bare, ["rm", "-rf", repo / "node_modules"])
    done = world.run([*planting(world, 'evil n; git add n; "$@"'), *python(dig)])
    assert (done.returncode, "set aside" in done.stderr, marks(world, repo)) == (0, True, False)
    assert world.run(["true"]).stderr == ""


def test_a_repository_of_the_users_in_an_ignored_folder_keeps_its_hooks(world, tier, repo):
    write(repo / ".gitignore", "vendor\n")
    hook = write(make_repo(repo / "vendor/a/b") / ".git/hooks/pre-commit", "#!/bin/sh\n", 0o755)
    assert world.run(sh("touch vendor/new vendor/a/b/new")).stderr == "" and hook.exists()
