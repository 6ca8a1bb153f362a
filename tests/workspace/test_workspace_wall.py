"""What a guest cannot see or reach, even as root."""

from guests import slow
from support import STOCKADE, bare, git, refused

pytestmark = slow


def test_two_clones_share_no_random_state_or_keys(guests, monkeypatch):
    monkeypatch.setenv("API_KEY", "fake-key")
    look = """head -c 16 /dev/urandom | base64; python3 -c 'import os; print(os.getrandom(16).hex())'
        cat /proc/sys/kernel/random/boot_id /etc/machine-id; cd /run/stockade; cksum host_key authorized_keys
        cksum < ~/.stockade/certificates.pem"""
    seen = []
    for name in "one", "two":
        output = guests.start("--name", name, "--secret", "API_KEY=example.com")
        assert "booting afresh" not in output
        seen.append(guests.sh(look, name).splitlines())
    assert len(seen[0]) == 7 and all(one != two for one, two in zip(*seen, strict=True))
    assert guests.sh("ls ~; touch ~/mine", "one") == guests.sh("ls ~", "two") == ""
    assert "Name one: one, two" in guests("status").stderr
    git("init", other := guests.world.outside / "other")
    refused(guests("start", other, "--name", "one"), "belongs to")
    refused(bare([STOCKADE, "workspace", "start", "--name", "one"], cwd=other), "belongs to")
