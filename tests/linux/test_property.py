"""Random trees and policies: the Plan's answer is the kernel's, and never more than the manual's.

STOCKADE_SEEDS=1000 tries more than the default.
"""

import json
import os
import random

import pytest
from support import ok, python, write

import stockade

KEYS = ["read", "write", "execute", "append", "delete", "all", "all", "read", "readonly", "deny", "hide"]
MANUAL = {
    "read": {"read", "list", "execute"},
    "write": {"write", "append"},
    "execute": {"execute", "read"},
    "append": {"append"},
    "delete": {"delete"},
    "all": {"read", "list", "execute", "write", "append", "delete"},
}
SCRIPT = "#!/bin/sh\n"
# Reading goes first, and deleting last. The host then looks at what changed.
PROBE = """
import json, os, sys
def put(path, flags, data): os.write(os.open(path, os.O_WRONLY | flags), data)
acts = dict(
    read=lambda p: os.read(os.open(p, os.O_RDONLY | os.O_NONBLOCK), 2) == b"#!",
    list=lambda p: "witness" in os.listdir(p),
    execute=lambda p: os.waitpid(os.posix_spawn(p, [p], {}), 0)[1] == 0,
    write=lambda p: put(p + "/new", os.O_CREAT, b"") if os.path.isdir(p) else put(p, 0, b"W"),
    append=lambda p: put(p, os.O_APPEND, b"A"),
    delete=os.unlink,
)
def attempt(action, path):
    try: return bool(acts[action](path))
    except OSError: return False
print(json.dumps([attempt(*each) for each in json.load(sys.stdin)]))
"""


def grow(rng, folder, depth):
    """Each folder has a witness, which no rule names."""
    write(folder / "witness", SCRIPT, 0o755)
    paths = [folder]
    for name in rng.sample(["a", "ab", "a b", "é", ".h"], rng.randint(1, 3)):
        paths += (
            grow(rng, folder / name, depth - 1)
            if depth and rng.random() < 0.6
            else [write(folder / name, SCRIPT, 0o755)]
        )
    return paths


def by_the_manual(rules, action, path):
    above = [path, *path.parents]
    allowed = any(action in MANUAL.get(key, ()) for key, target in rules if target in above)
    for key, target in rules:
        lifted = any(action in MANUAL.get(other, ()) for other, exact in rules if exact == target)
        in_writable = any(other in ("write", "all") and top in target.parents for other, top in rules)
        lifted |= ("write", target) in rules and in_writable
        if target in above and key not in MANUAL:
            allowed &= {"deny": False, "hide": lifted, "readonly": action in MANUAL["read"]}[key]
    return allowed


@pytest.mark.parametrize("seed", range(int(os.environ.get("STOCKADE_SEEDS", 60))))
def test_the_plan_is_what_the_kernel_does(world, tier, seed):
    rng = random.Random(seed)
    paths = grow(rng, rng.choice([world.outside, world.home, world.home / ".deep"]) / "tree", 3)
    rules = [(rng.choice(KEYS), rng.choice(paths)) for _ in range(rng.randint(1, 8))]
    rules += [(rng.choice(["read", "all", "write"]), paths[0])] * (rng.random() < 0.5)
    access = "".join(f"{key} = {json.dumps([str(p) for k, p in rules if k == key])}\n" for key in dict(rules))
    home = 'home.keep = "temp"\n' * (rng.random() < 0.5)
    text = f"allow.system_dirs = true\nallow.toolchains = true\n{home}[access]\n{access}"
    folders = [path for path in paths if path.is_dir()]
    files = [path for path in paths if path.is_file()] + [folder / "witness" for folder in folders]
    questions = [("list", path) for path in folders] + [
        (action, path) for action in ("read", "execute") for path in files
    ]
    questions += [("write", path) for path in folders + files] + [("append", path) for path in files]
    deletions = [("delete", path) for path in files]

    # With best effort, the Plan must also be right about what it lets go.
    with stockade.Sandbox(stockade.Policy.parse(text).extend(tier=tier, best_effort=True)) as box:
        plan = box._session.plan

        def ask(asked):
            return json.loads(
                ok(box.run(python(PROBE), input=json.dumps(asked, default=str), capture_output=True, text=True))
            )

        kernel = dict(zip(questions, ask(questions), strict=True))
        for path in files:
            kernel["write", path], kernel["append", path] = (
                path.read_text().startswith("W"),
                path.read_text().endswith("A"),
            )
        kernel |= {("write", folder): (folder / "new").exists() for folder in folders}
        ask(deletions)
        kernel |= {question: not question[1].exists() for question in deletions}

    for (action, path), answer in kernel.items():
        assert plan.allows(action, str(path)) == answer, f"{action} {path}\n{text}"
        if not plan.gaps and not any("writable as well" in warning for warning in plan.warnings):
            promised = by_the_manual(rules, action, path)
            assert promised or not answer, f"{action} {path}\n{text}"
            # Where Linux gives less than the policy asks, docs/policy.md says so.
            less = (
                (action == "list" and str(path) in plan.unlisted)
                or (action == "delete" and any(target == path for _, target in rules))
                or (("append", path) in rules or ("hide", path) in rules)
            )
            assert answer or not promised or less, f"{action} {path}\n{text}"
