"""Folders of the host in a guest."""

import os
import signal
import stat
from pathlib import Path

import pytest
from guests import eventually, slow
from support import SECRET, family, git, need, ok, processes_with, refused, write

from stockade.workspace import programs, shares

pytestmark = slow
# Each prints its name if it works.
CHANGES = """
try() { if (eval "$1") 2> /dev/null; then echo "${1%% *}"; fi; }
try 'echo more >> file'; try 'truncate -s 2 file'; try 'chmod 600 file'; try 'touch -d 2001-01-01 file'; try 'rm other'
"""


def test_the_host_keeps_a_share_read_only_against_the_guests_root(offline_guests, world):
    guests, data, out = offline_guests, world.outside / "my data,x", world.outside / "out"
    programs.locate("virtiofsd") or need("virtiofsd")
    for folder in data, out:
        write(folder / "file", "text\n"), write(folder / "other")
    (data / "link").symlink_to(world.key)
    git("init", out / "deep/repo")
    before = os.stat(data / "file")
    output = guests.start("--share", f"{data}:ro", "--share", out)
    assert f"{data} is at /shares/my data,x, read-only" in output and f"git repository {out}/deep/repo" in output

    def as_root(name):
        script = f"cd '/shares/{name}'; mount -o remount,rw .; findmnt -no OPTIONS . | cut -c-2; cat file\n{CHANGES}"
        return ok(guests("exec", "--", "sudo", "bash", "-ec", script)).split()

    assert as_root("out") == ["rw", "text", "echo", "truncate", "chmod", "touch", "rm"]
    assert as_root(data.name) == ["rw", "text"]
    done = guests.attempt("cd /shares/my*; mkdir new || cat link")
    assert "Read-only file system" in done.stderr and SECRET not in done.stdout
    assert sorted(os.listdir(data)) == ["file", "link", "other"] and (data / "file").read_text() == "text\n"
    assert os.stat(data / "file").st_ctime_ns == before.st_ctime_ns

    write(data / "later", "from the host")
    script = "cd /shares/out; mkdir made; cp ../my*/later made; chmod 755 made/later; chmod u+s made/later || echo no"
    assert guests.sh(script) == "no\n" and (out / "made/later").read_text() == "from the host"
    made = os.stat(out / "made/later")
    assert (made.st_uid, stat.S_IMODE(made.st_mode)) == (os.geteuid(), 0o755)

    server = family(guests.pid("share-0"))[-1]
    mounts = [row.split() for row in Path(f"/proc/{server}/mountinfo").read_text().splitlines()]
    assert [(row[4], row[5][:2]) for row in mounts] == [("/", "ro")], "virtiofsd sees only the share"
    assert "after the next stop" in guests.start("--no-share") and "/shares/out, writable" in ok(guests("status"))
    assert server in processes_with("virtiofsd")
    ok(guests("destroy", "project", "--force"))
    eventually(lambda: server not in processes_with("virtiofsd"))


@pytest.mark.long
def test_a_share_whose_server_dies_or_whose_folder_is_swapped(offline_guests, world):
    guests, data = offline_guests, write(world.outside / "data/file").parent
    guests.start("--share", f"{data}:ro")
    assert guests.sh("find /shares -type f") == "/shares/data/file\n"
    os.kill(family(guests.pid("share-0"))[-1], signal.SIGKILL)
    eventually(lambda: guests.json("list")[0]["state"] == "crashed")
    data.rename(world.outside / "moved"), data.symlink_to(world.key.parent)
    refused(guests("start"), "become a link", "--no-share")
    guests.start("--no-share")
    assert guests.sh("find /shares -type f") == ""


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (["none"], "not a folder"),
        ([":ro"], "not a folder"),
        (["first:ro"], "not a folder"),
        (["~:ro"], "whole home"),
        (["/proc:ro"], "system"),
        (["~/.config:ro"], "keys and policies"),
        (["~/.local/state/stockade/workspaces-v1:ro"], "keys and policies"),
        (["/usr/bin"], "Add :ro"),
        (["~/.ssh"], "Add :ro"),
        (["~/tools"], "tools/bin"),
        (["~/code", ".:ro"], "one is writable"),
    ],
    ids=str,
)
def test_what_cannot_be_shared(offline_guests, world, monkeypatch, given, words):
    (world.home / "tools").mkdir()
    monkeypatch.setenv("PATH", f"{world.home}/tools/bin:{os.environ['PATH']}")
    assert offline_guests.json("list") == []
    refused(offline_guests("start", *(f"--share={each}" for each in given)), "--share", words)
    assert offline_guests.json("list") == []


def test_only_a_writable_repository_gets_a_warning(world):
    git("init", world.project), git("init", "--bare", world.outside / "a/bare.git")
    for name in "src", "a":
        (world.project / name).mkdir()
    (world.outside / "plain").mkdir()
    texts = "src", f"{world.outside}/a:rw", f"{world.outside}/plain", "a:ro"
    found = shares.parse(texts)
    assert [bool(shares.warning(each)) for each in found] == [True, True, False, False]
    assert [each["guest"] for each in found] == ["/shares/src", "/shares/a", "/shares/plain", "/shares/a-4"]
