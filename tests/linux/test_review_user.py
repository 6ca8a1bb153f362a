"""A review beside a user who goes on working. Every byte that the user wrote must still exist."""

import os
import random
import re
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest
from reviews import operations, plain_files, review, snapshot, under_review
from support import bare, need, ok, refused, sh, write

from stockade.review import before, layers

pytestmark = pytest.mark.usefixtures("namespaces")


def paused(world, script, *flags):
    """A run that has done its work, and has not ended."""
    process = world.start(sh(f"set -e; {script}; echo up; read x"), "--review", *flags)
    assert process.stdout.readline() == "up\n", process.communicate()
    return process


def replaced(world):
    return world.home / ".local/state/stockade/replaced"


def tokens_in(*paths):
    return {each for path in paths for each in re.findall(rb"<user \d+>", path.read_bytes())}


class User:
    """Never overwrites a word of their own, and notes those that they delete."""

    def __init__(self, world, chance):
        self.world, self.chance, self.count = world, chance, 0
        self.written, self.forgotten, self.deleted = set(), set(), []

    def act(self, may_delete=True):
        project, choice = self.world.project, self.chance.choice
        self.count += 1
        token = b"<user %d>" % self.count
        mine = [path for path in plain_files(project) if not path.name.startswith(".stockade")]
        folder = choice([project, *(path.parent for path in mine)])
        fresh = folder / choice(["a", "b", "c d", f"new{self.count}"])
        action = choice("append append save save create move-in chmod".split() + ["delete", "rename"] * may_delete)
        with suppress(OSError):
            if action == "create" or not mine:
                with open(fresh, "xb") as file:
                    file.write(token)
            elif action == "append":
                with open(os.open(choice(mine), os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW), "ab") as file:
                    file.write(token)
            elif action == "save":
                (draft := self.world.outside / "draft").write_bytes((path := choice(mine)).read_bytes() + token)
                draft.rename(path)
            elif action == "move-in":
                write(self.world.outside / str(self.count) / "a", token.decode()).parent.rename(fresh)
            elif action == "chmod":
                return folder.chmod(choice([0o700, 0o750, 0o711]))
            elif action == "rename":
                return choice(mine).rename(folder / f"renamed{self.count}")
            else:
                self.forgotten |= tokens_in(path := choice(mine))
                self.written -= self.forgotten
                self.deleted.append(path)
                return path.unlink()
            self.written.add(token)


@pytest.mark.parametrize("seed", range(int(os.environ.get("STOCKADE_SEEDS", "8"))))
def test_a_user_who_edits_before_during_and_after_the_run_and_during_apply_loses_nothing(world, seed):
    chance = random.Random(seed)
    user = User(world, chance)
    ok(bare(operations(chance, 80)))
    for _ in range(20):
        user.act()
    earlier, at_the_start, user.written, user.deleted = user.written, plain_files(world.project), set(), []
    process = world.start(sh('"$@"; echo up; read x; "$@"', *operations(chance, 60)), "--review")
    process.stdout.readline()
    for _ in range(8):
        user.act()
    process.communicate("\n")
    for _ in range(8):
        user.act()
    gone = [path for path in user.deleted if path in at_the_start and not os.path.lexists(path)]
    created = set(user.written)
    applying = world.spawn([*world.launcher, "review", "apply", "--skip-conflicts"])
    while applying.poll() is None and user.count < 300:
        user.act(may_delete=False)
        time.sleep(0.002)
    assert applying.wait() == 0, applying.stderr.read()
    in_project = tokens_in(*plain_files(world.project))
    assert user.written <= in_project
    assert earlier - tokens_in(*plain_files(replaced(world))) - in_project <= user.forgotten
    assert not [path for path in gone if path.is_file() and not tokens_in(path) - created - earlier]
    assert not list(world.project.rglob(".stockade*"))


# The file named N is saved once `apply` has spent N lines on it, so that every moment between two steps is tried.
SAVES_AT_EVERY_LINE = """
import collections, os, sys, stockade.cli.main as m
how, spent = os.environ["HOW"], collections.Counter()
def save(path):
    if how == "rename":
        open("../draft", "w").write("mine"); os.rename("../draft", path)
    else:
        open(path, how).write("mine")
    open("../saved", "a").write(path + "\\n")
def line(frame, event, _):
    up = frame
    while up and "change" not in up.f_locals: up = up.f_back
    if up and event == "line" and (name := os.path.basename(path := up.f_locals["change"].path)).isdigit():
        spent[path] += 1
        if spent[path] == int(name): save(path)
    return line
sys.settrace(lambda frame, *_: line if frame.f_code.co_filename.endswith("/swap.py") else None)
m.main()
"""


@pytest.mark.parametrize("exchange", [True, False])
@pytest.mark.parametrize("how", ["w", "a", "rename"])
def test_a_save_at_any_moment_of_an_apply_survives(world, how, exchange):
    for number in range(1, 90):
        write(world.project / f"edited/{number}", "old"), write(world.project / f"removed/{number}", "old")
    under_review(world, "mkdir added; for n in $(seq 89); do echo run | tee edited/$n added/$n; done; rm removed/*")
    world.launcher[-1:] = [sys.executable]
    if not exchange:
        world.fake("renameat2", "error=EINVAL")  # as on NFS
    done = world.cli("-c", SAVES_AT_EVERY_LINE, "review", "apply", env={**os.environ, "HOW": how})
    refused(done, "only a part was applied")
    saved = list(map(Path, (world.project.parent / "saved").read_text().split()))
    assert {path.parent.name for path in saved} == {"edited", "removed", "added"}
    assert not [path for path in saved if path.name == "89"]  # so no moment was left out
    assert [path for path in saved if not path.read_text().endswith("mine")] == []
    assert ((world.project / "edited/89").read_text(), list(world.project.rglob(".stockade*"))) == ("run\n", [])


def test_saves_survive_an_apply_of_2000_files(world):
    paths = [write(world.project / f"{number:04}", "old\n") for number in range(2000)]
    under_review(world, "for f in *; do echo run > $f; done")
    saved = []

    def save_ahead_of_it():
        while paths[0].read_text() != "run\n" and applying.poll() is None:
            time.sleep(0.001)
        for path in paths[::-50]:
            path.write_text("mine\n")
            saved.append(path)

    applying = world.spawn([*world.launcher, "review", "apply"])
    (thread := threading.Thread(target=save_ahead_of_it)).start()
    applying.communicate(), thread.join()
    ok(review(world, "apply", "--skip-conflicts")) if applying.returncode else None
    assert [path.read_text() for path in paths] == ["mine\n" if path in saved else "run\n" for path in paths]


def test_a_file_that_is_open_for_writing_is_not_replaced(world):
    log = write(world.project / "log", "old\n")
    under_review(world, "echo run >> log")
    with open(log, "a") as still_open:
        refused(review(world, "apply"), "open for writing", log)
        still_open.write("mine\n")
    assert log.read_text() == "old\nmine\n"


@pytest.mark.parametrize(
    "mine",
    [
        "rm a",
        "mv a renamed",
        "rm -r sub",
        "mv sub renamed",
        "mv sub renamed; mv ../older sub; touch sub/more",
        "mv ../older made; touch made/more",
        "chmod 700 other",
        "mv ../older/b a",
    ],
)
def test_what_the_user_removes_renames_or_moves_in_during_the_run_is_a_conflict(world, repo, mine):
    write(repo.parent / "older/b", "mine"), write(repo / "other/x")
    process = paused(world, "mkdir made; echo run | tee a sub/b sub/new made/b >&2; chmod 750 other")
    ok(bare(sh(mine)))
    process.communicate("\n")
    as_left = snapshot(repo)
    refused(review(world, "apply"), "nothing was applied")
    assert snapshot(repo) == as_left


def test_a_folders_mode_stays_as_the_user_set_it(world, repo):
    process = paused(world, "mkdir made; touch sub/new made/new new")
    ok(bare(sh("mkdir -m 710 made; chmod 700 sub; chmod 750 .")))
    process.communicate("\n")
    ok(review(world, "apply"))
    assert [(path.stat().st_mode & 0o777, (path / "new").exists()) for path in (repo / "made", repo / "sub", repo)] == [
        (0o710, True),
        (0o700, True),
        (0o750, True),
    ]


def test_a_clock_that_was_set_back_hides_no_edit(world, monkeypatch):
    mine, record = write(world.project / "a", "mine"), str(world.outside / "before.json")
    with monkeypatch.context() as ahead:
        boot, hour = before._boot_time(), 3600 * 10**9
        ahead.setattr(before, "_boot_time", lambda: boot + hour)
        ahead.setattr(before, "_time_at", lambda folder: time.time_ns() + hour)
        before.record(record, [str(world.project)], [], {}, lambda path: False)
    write(mine, "edited")
    change = before.Before(record, 0, {}).change(str(mine), str(write(world.outside / "theirs", "run")))
    assert change.old == layers.UNKNOWN


def test_what_was_replaced_is_kept_for_two_weeks(world, repo):
    under_review(world, "echo run > a; rm -r sub")
    said = review(world, "apply").stderr
    (kept,) = replaced(world).iterdir()
    assert str(kept) in said and [path.read_text() for path in plain_files(Path(f"{kept}{repo}"))] == ["a\n", "b\n"]
    for days, is_there in (13, True), (15, False):
        os.utime(kept, (0, time.time() - days * 86400))
        ok(world.cli("clean"))
        assert kept.exists() == is_there


def test_what_was_applied_and_then_removed_does_not_come_back(world):
    under_review(world, "touch one two")
    ok(review(world, "apply", "--only", "one"))
    (world.project / "one").unlink()
    ok(review(world, "apply"))
    assert os.listdir(world.project) == ["two"]


MAKEFILE = "prog: a.o\n\t$(CC) -o prog a.o\na.o: a.c a.h\n"


def test_make_builds_from_what_is_there_after_an_apply(world):
    need("make"), need("gcc")
    write(world.project / "Makefile", MAKEFILE), write(world.project / "a.h", "#define H 1\n")
    write(world.project / "a.c", '#include "a.h"\nint main(void) { return 10 + H; }\n')
    under_review(world, "sed -i s/10/20/ a.c")
    assert bare(sh("make >&2; ./prog")).returncode == 11
    ok(review(world, "apply"))
    assert bare(sh("make >&2; ./prog")).returncode == 21
    under_review(world, "sed -i s/20/30/ a.c; make")
    write(world.project / "a.h", "#define H 2\n")  # which the run's a.o knows nothing of
    ok(review(world, "apply"))
    assert bare(sh("make >&2; ./prog")).returncode == 32


@pytest.mark.parametrize("built_before", [False, True])
def test_make_rebuilds_text_that_the_run_built_from_a_file_that_the_user_has_edited(world, built_before):
    (
        write(world.project / "Makefile", "out.html: a b\n\tcat a b > $@\n"),
        write(world.project / "a"),
        write(world.project / "b"),
    )
    ok(bare([need("make")])) if built_before else None
    under_review(world, "echo run > a; make")
    write(world.project / "b", "mine\n")
    ok(review(world, "apply")), ok(bare(["make"]))
    assert (world.project / "out.html").read_text() == "run\nmine\n"


def test_removing_a_locked_file_is_no_conflict(world):
    write(world.project / "locked").chmod(0)
    under_review(world, "rm -f locked")
    ok(review(world, "apply"))
    assert os.listdir(world.project) == []
