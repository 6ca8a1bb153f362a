"""What the tests of reviews share."""

import json
import os
import stat
from pathlib import Path

from support import ok, python, sh


def under_review(world, script, *flags, **options):
    done = world.run(sh(f"set -e; {script}"), "--review", *flags, **options)
    ok(done)
    return done


def review(world, *args, **options):
    return world.cli("review", *args, **options)


def snapshot(top, for_git=False):
    """With `for_git`, only what a patch can hold."""
    found = {}
    for name in os.listdir(top):
        path, mode = top / name, os.lstat(top / name).st_mode
        if stat.S_ISLNK(mode):
            found[name] = os.readlink(path)
            continue
        if locked := mode & 0o500 != 0o500 and os.geteuid():
            path.chmod(mode | 0o500)
        content = snapshot(path, for_git) if stat.S_ISDIR(mode) else path.read_bytes()
        if locked:
            path.chmod(mode)
        if not for_git:
            found[name] = mode, content
        elif content != {}:
            found[name] = stat.S_ISREG(mode) and mode & 0o100, content
    return found


OPERATIONS = """
import json, os, shutil, sys
for op, path, other, data, mode in json.loads(sys.argv[1]):
    data = data.encode("latin-1")
    try:
        if op == "write": open(path, "wb").write(data)
        elif op == "append": open(path, "ab").write(data)
        elif op == "truncate": os.truncate(path, len(data) // 2)
        elif op == "chmod": os.chmod(path, mode | 0o700 * os.path.isdir(path))
        elif op == "unlink": os.unlink(path)
        elif op == "mkdir": os.makedirs(path)
        elif op == "rmtree": shutil.rmtree(path)
        elif op == "remake": shutil.rmtree(path); os.mkdir(path)
        elif op == "symlink": os.symlink(other, path)
        elif op == "rename" and not os.path.isdir(path): os.rename(path, other)
    except (OSError, RecursionError): pass
"""


def operations(chance, count):
    names = ["a", "b", "c d", 'é"\n']
    kinds = "write write write append truncate chmod unlink mkdir mkdir rmtree remake symlink rename".split()
    pieces = ["one\n", "two\n", "\r\n", "-- x\n", "\\\n", "no end", "\xff", "\f"] * 3 + ["\0"]

    def path():
        return "/".join(chance.choices(names, k=chance.choice([1, 1, 2, 2, 3])))

    def one():
        data = "".join(chance.choices(pieces, k=chance.randint(0, 9)))
        return chance.choice(kinds), path(), path(), data, chance.choice([0o644, 0o755, 0o600, 0o640, 0o750])

    return python(OPERATIONS, json.dumps([one() for _ in range(count)]))


def plain_files(top):
    return sorted(
        Path(folder, name)
        for folder, _, names in os.walk(top)
        for name in names
        if not os.path.islink(f"{folder}/{name}")
    )
