"""The user has a name inside, ssh starts, and a lost group is named."""

import os
from pathlib import Path

import pytest
from support import bare, missing, need, ok, only, sh, write


def with_files(world, script):
    """From now on Stockade runs where the script has mounted over some of the system's files. Returns that prefix."""
    back = f"exec unshare -U --map-user={os.getuid() or 1000} --map-group={os.getgid() or 1000}"
    prefix = [need("unshare"), "-Urm", "sh", "-ec", f'{script}\n{back} "$@"', "sh"]
    if bare([*prefix, "true"]).returncode:
        missing("user namespaces, to stand in for the system's files")
    world.launcher[:0] = prefix
    return prefix


@pytest.mark.parametrize("abi", [None, 4])
def test_a_user_from_a_directory_has_a_name(world, tier, abi):
    if abi:
        world.pretend_abi(abi)
    user, group = os.getuid() or 1000, os.getgid() or 1000
    files = world.top / "system"
    write(files / "passwd", "root:x:0:0::/root:/bin/sh")
    write(files / "group", "root:x:0:\n")
    write(files / "nsswitch.conf", "passwd: files systemd\ngroup: files systemd\n")
    record = f'{{"userName":"dev","uid":{user},"gid":{group},"homeDirectory":"{world.home}"}}'
    write(files / "run/userdb/dev.user", record)
    (files / f"run/userdb/{user}.user").symlink_to("dev.user")
    write(files / "run/userdb/team.group", f'{{"groupName":"team","gid":{group}}}')
    (files / f"run/userdb/{group}.group").symlink_to("team.group")
    mounts = (f"mount --bind {files}/{name} /etc/{name}" for name in ("passwd", "group", "nsswitch.conf"))
    prefix = with_files(world, "\n".join([*mounts, f"mount --rbind {files}/run /run"]))
    command = sh(f"whoami; id -gn; id -un 0; id -u dev; {need('ssh')} -G example.com | grep '^user '")
    if bare([*prefix, "whoami"]).returncode:
        missing("nss-systemd (apt-get install libnss-systemd)")
    assert ok(world.run(command)) == ok(bare([*prefix, *command])) == f"dev\nteam\nroot\n{user}\nuser dev\n"


@only("namespaces")
def test_ssh_reads_the_files_that_its_system_config_includes(world, tier):
    """Files of root's that ssh can read stand in for a distribution's, since a test cannot make one."""
    files = world.top / "ssh"
    write(files / "ssh_config", "Include /etc/ssh/ssh_config.d/*.conf\n")
    write(files / "ssh_config.d/10-own.conf", "Port 2222\n  include=d*/nested\n", 0o644)
    write(files / "deep/nested")
    comments = next((path for path in ("/etc/gai.conf", "/etc/ld.so.conf") if only_comments(path)), None)
    if not comments or not os.geteuid():
        pytest.skip("needs an ordinary user, and a file of root's that holds only comments")
    (files / "ssh_config.d/20-linked.conf").symlink_to(comments)
    prefix = with_files(world, f"mount --bind {files} /etc/ssh; mount --bind {comments} /etc/ssh/deep/nested")
    command = [need("ssh"), "-G", "example.com"]
    assert "Bad owner" in bare([*prefix, *command]).stderr
    assert "port 2222\n" in ok(world.run(command))
    assert world.run(sh("echo >> /etc/ssh/deep/nested")).returncode


def only_comments(path):
    return os.path.isfile(path) and all(line[0] in "#\n" for line in Path(path).read_text().splitlines(True))


@pytest.fixture
def second_group():
    if not (groups := set(os.getgroups()) - {os.getegid()}):
        missing("a user with a second group")
    return min(groups)


def test_a_file_keeps_its_group_or_the_run_says_why_not(world, tier, second_group):
    os.chown(file := write(world.project / "file", "a\n"), -1, second_group)
    assert world.run(sh("echo b >> file; cp -p /bin/sh copy")).stderr == ""
    assert file.stat().st_gid == second_group
    done = world.run(["sed", "-i", "s/a/c/", file])
    is_kept = file.stat().st_gid == second_group
    assert (is_kept, "sed could not give a file its group" in done.stderr) == (tier == "landlock", not is_kept)


@only("namespaces")
def test_a_setgid_folder_keeps_the_group_without_a_word(world, tier, second_group):
    os.chown(world.project, -1, second_group)
    world.project.chmod(0o2775)
    file = write(world.project / "file", "a\n")
    assert world.run(["sed", "-i", "s/a/c/", file]).stderr == ""
    assert (file.read_text(), file.stat().st_gid) == ("c\n", second_group)
