"""What the host asks of the guest's repository. Usage: repo.py FUNCTION, with its arguments and result as JSON."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

TOP = "/workspace"
GIT = Path(TOP, ".git")
_MOVING = GIT / "stockade-moving"  # a fast-forward that has begun
_CONFIG = '[core]\n\tfsync = all\n[receive]\n\tshallowUpdate = true\n\tautogc = false\n[remote "host"]\n'
_CONFIG += "\tfetch = +refs/heads/*:refs/remotes/host/*\n"


class Failed(Exception):
    pass


def git(*args: str, tree: str = TOP, input: str = "", **env: str) -> str:
    argv = ["git", "--no-optional-locks", "-c", "core.hooksPath=/dev/null", "-C", tree, *args]
    done = subprocess.run(argv, input=os.fsencode(input), capture_output=True, env=os.environ | env)
    if done.returncode:
        raise Failed(" ".join(os.fsdecode(done.stderr).split()))
    return os.fsdecode(done.stdout).removesuffix("\n")


def trees() -> list[dict[str, str]]:
    """List the work trees. Each has `worktree`, `HEAD` and `branch`, which is empty if it is detached."""
    blocks = (block.split("\0") for block in git("worktree", "list", "--porcelain", "-z").split("\0\0") if block)
    found = [dict(line.partition(" ")[::2] for line in block) for block in blocks]
    found = [each | {"branch": each.get("branch", "").removeprefix("refs/heads/")} for each in found]
    return [each for each in found if os.path.exists(f"{each['worktree']}/.git")]


def folder_of(tree: str) -> Path:
    pointer = Path(tree, ".git")
    return pointer if pointer.is_dir() else Path(tree, os.fsdecode(pointer.read_bytes())[8:].rstrip("\n"))


def changed(tree: str) -> list[str]:
    return [each[3:] for each in git("status", "-z", "--no-renames", "-unormal", tree=tree).split("\0")[:-1]]


def create(kind: str) -> None:
    shutil.rmtree(GIT, ignore_errors=True)
    git("init", "--quiet", "--template=", f"--object-format={kind}")
    with open(GIT / "config", "a") as file:
        file.write(_CONFIG)


def check_out(branch: str) -> None:
    git("checkout", "--quiet", "--force", "--no-track", "-B", branch, f"refs/remotes/host/{branch}")
    os.sync()


def _save_dirty(tree: dict[str, str]) -> str:
    """Make a commit of the files as they are. The same files give the same commit."""
    path, index = tree["worktree"], "/run/stockade/index"
    shutil.copy2(folder_of(path) / "index", index)
    git("add", "--all", tree=path, GIT_INDEX_FILE=index)
    files, date = git("write-tree", tree=path, GIT_INDEX_FILE=index), git("log", "-1", "--format=%cI", tree["HEAD"])
    commit = "commit-tree", "--no-gpg-sign", "-p", tree["HEAD"], "-m", "Uncommitted files", files
    return git(*commit, GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)


def _loose(found: list[dict[str, str]]) -> list[str]:
    """List the tips with commits that no branch has."""
    tips = [each["HEAD"] for each in found if not each["branch"]]
    if (GIT / "logs/refs/stash").exists():
        tips += git("stash", "list", "--format=%H").split()
    tips += git("rev-list", "--no-walk", "--tags").split()
    lines = "".join(f"{tip}\n" for tip in tips)
    alone = tips and git("rev-list", "--stdin", "--not", "--branches", "--remotes=host", input=lines).split()
    return sorted(set(tips).intersection(alone))


def offer(dirty: bool) -> dict[str, Any]:
    rows = [row.split(" ") for row in git("for-each-ref", "--format=%(refname) %(objectname)").splitlines()]
    found, saved, unsaved = trees(), {}, {}
    for tree in found if dirty else ():
        label = tree["branch"] or f"detached-{tree['HEAD'][:12]}"
        try:
            if changed(tree["worktree"]):
                saved[label] = _save_dirty(tree)
        except (Failed, OSError) as error:  # one tree must not keep the others back
            unsaved[label] = str(error)

    def under(prefix: str) -> dict[str, str]:
        return {name.removeprefix(prefix): tip for name, tip in rows if name.startswith(prefix)}

    return {
        "branches": under("refs/heads/"),
        "host": under("refs/remotes/host/"),
        "loose": _loose(found),
        "dirty": saved,
        "unsaved": unsaved,
    }


def advance(moves: dict[str, str]) -> dict[str, str]:
    """Fast-forward the branches, and return what stood in the way of each that did not move."""
    problems, places = {}, {each["branch"]: each for each in trees()}
    for branch, tip in moves.items():
        try:
            if not (tree := places.get(branch)):
                git("fetch", "--quiet", "--no-write-fetch-head", ".", f"{tip}:refs/heads/{branch}")
                continue
            path = tree["worktree"]
            git("merge-base", "--is-ancestor", tree["HEAD"], tip)
            git("update-index", "-q", "--refresh", tree=path)
            git("read-tree", "--dry-run", "-mu", tree["HEAD"], tip, tree=path)  # so `repair` overwrites no one's work
            _MOVING.write_text(json.dumps([path, tree["HEAD"], tip]))
            os.sync()
            git("merge", "--quiet", "--ff-only", "--no-autostash", tip, tree=path)
            os.sync()
        except Failed as error:
            problems[branch] = str(error) or "it has new commits"
        finally:
            _MOVING.unlink(missing_ok=True)
    os.sync()
    return problems


def repair() -> None:
    """Clear up after a crash. It is called after a boot, when no git runs."""
    for stale in GIT.rglob("*.lock"):
        stale.unlink()
    for note in *GIT.glob("stockade-agent"), *GIT.glob("worktrees/*/stockade-agent"):
        if "exited" not in note.read_text():
            note.unlink()
    for task in *GIT.glob("stockade-task"), *GIT.glob("worktrees/*/stockade-task"):
        if not (task / "prompt").exists():  # it had started
            shutil.rmtree(task)
    with suppress(FileNotFoundError, ValueError):
        path, old, new = json.loads(_MOVING.read_bytes())
        git("read-tree", "--reset", "-u", old, new, tree=path)
        names = git("diff-tree", "-r", "-z", "--name-only", "--diff-filter=d", old, new)
        git("checkout-index", "-f", "-u", "-z", "--stdin", tree=path, input=names)
        git("update-ref", "HEAD", new, tree=path)
        os.sync()
    _MOVING.unlink(missing_ok=True)


def _agent(tree: str) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        name, state, number = (folder_of(tree) / "stockade-agent").read_text().split()
        if state == "exited" or not os.path.exists(f"/proc/{int(number)}"):
            return {"agent": name, "state": "exited", "exit_code": int(number) if state == "exited" else None}
        return {"agent": name, "state": state, "exit_code": None}
    with suppress(OSError):
        return {"agent": (folder_of(tree) / "stockade-task/agent").read_text(), "state": "starting", "exit_code": None}
    return {"agent": None, "state": None, "exit_code": None}


def _stranded(tree: str) -> list[str]:
    """List the submodules with commits that no remote has. A sync takes only their ids."""
    found = []
    for entry in git("ls-files", "-z", "--stage", tree=tree).split("\0"):
        name = entry.partition("\t")[2]
        if entry.startswith("160000") and os.path.exists(f"{tree}/{name}/.git"):
            own = git("rev-list", "-1", "--all", "--not", "--remotes", "--tags", tree=f"{tree}/{name}")
            if own:
                found.append(f"{name}/.git")
            found += [f"{name}/{each}" for each in _stranded(f"{tree}/{name}")]
    return found


def status(known: list[str]) -> dict[str, Any]:
    def unsynced(*tips: str) -> int:
        lines = "".join(f"^{tip}\n" for tip in known)
        return int(
            git("rev-list", "--count", "--ignore-missing", "--stdin", *tips, "--not", "--remotes=host", input=lines)
        )

    found = trees()
    rows = [
        {"branch": each["branch"] or None, "path": each["worktree"], **_agent(each["worktree"])}
        | {
            "unsynced": unsynced(each["HEAD"]),
            "dirty": (_stranded(each["worktree"]) + changed(each["worktree"]))[:10_000],
        }
        for each in found
    ]
    return {"worktrees": rows, "unsynced": unsynced("--branches", *_loose(found))}


def add(branch: str, path: str) -> None:
    git("worktree", "prune")
    if taken := [each["worktree"] for each in trees() if branch == each["branch"] or path == each["worktree"]]:
        raise Failed(f"{branch} has a worktree already, at {taken[0]}. Attach to it, or choose another name")
    exists = git("for-each-ref", "--format=%(refname)", f"refs/heads/{branch}") == f"refs/heads/{branch}"
    git("worktree", "add", "--quiet", *((path, branch) if exists else ("-b", branch, path)))


def assign(path: str, agent: str, prompt: str) -> None:
    """Leave a task for an agent, which the next pane that opens there starts."""
    if _agent(path)["state"] not in ("working", "waiting"):
        (folder_of(path) / "stockade-agent").unlink(missing_ok=True)
        task = folder_of(path) / "stockade-task"
        task.mkdir(exist_ok=True)
        (task / "prompt").write_bytes(os.fsencode(prompt))
        (task / "agent").write_text(agent)


def remove(path: str) -> None:
    git("worktree", "remove", "--force", "--force", path)


def keep_env(files: list[str]) -> None:
    folder = Path.home() / ".stockade/env-files"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(0o700)
    for number, text in enumerate(files):
        (folder / f"{number:03}").write_bytes(os.fsencode(text))
    for file in sorted(folder.iterdir()):
        if subprocess.run(["direnv", "dotenv", "bash", file], capture_output=True).returncode:
            file.unlink()
            raise Failed(f"direnv cannot read --env-file number {int(file.name) + 1}. Each line must be NAME=VALUE")


if __name__ == "__main__":
    try:
        if sys.argv[1] != "status":
            fcntl.flock(os.open(TOP, os.O_RDONLY), fcntl.LOCK_EX)
        print(json.dumps(globals()[sys.argv[1]](**json.load(sys.stdin))))
    except (Failed, OSError) as error:
        sys.exit(f"in the guest: {error}")
