"""What a guest cannot see or reach, even as root."""

import shlex
import uuid

from guests import eventually, slow
from support import SECRET, STOCKADE, bare, git, need, ok, refused

pytestmark = slow


def test_two_clones_share_no_random_state_or_keys(guests, monkeypatch):
    monkeypatch.setenv("API_KEY", "fake-key")
    look = """head -c 16 /dev/urandom | base64; python3 -c 'import os; print(os.getrandom(16).hex())'
        cat /proc/sys/kernel/random/boot_id /etc/machine-id; cd /run/stockade; cksum host_key authorized_keys
        cksum < ~/.stockade/certificates.pem"""
    seen = []
    for name in "one", "two":
        said = guests.start("--name", name, "--secret", "API_KEY=example.com")
        assert "booting afresh" not in said
        seen.append(guests.sh(look, name).splitlines())
    assert len(seen[0]) == 7 and all(one != two for one, two in zip(*seen, strict=True))
    assert guests.sh("ls ~; touch ~/mine", "one") == guests.sh("ls ~", "two") == ""
    assert "Name one: one, two" in guests("status").stderr
    git("init", other := guests.world.outside / "other")
    refused(guests("start", other, "--name", "one"), "belongs to")
    refused(bare([STOCKADE, "workspace", "start", "--name", "one"], cwd=other), "belongs to")


def test_the_guest_reaches_an_allowed_server_and_no_other(guests, lab, world, monkeypatch):
    monkeypatch.setenv("API_KEY", key := f"fake-key-{uuid.uuid4().hex}")
    monkeypatch.setenv("OTHER_TOKEN", SECRET)
    monkeypatch.setenv("SSH_AUTH_SOCK", str(world.outside / "agent"))
    world.spawn([need("ssh-agent"), "-Da", world.outside / "agent"])
    others = "https://other.example.com", "http://203.0.113.2", "http://10.9.0.2", "http://127.0.0.1:8080"
    for url in others:
        assert ok(lab.bare([need("curl"), "-fsS", f"{url}/hello"])) == "hello\n"
    guests.start("--host", "good.example.com", "--secret", "API_KEY=api.example.com", "--host-port", "5432")
    lab.forget()

    def reached(*urls):
        """By the proxy, and around it."""
        each = "-sm 60 -o /dev/null -w '%{http_code} ' --noproxy"
        tries = " --next ".join(f"{each} '{way}' {url}/hello" for url in urls for way in ("", "*"))
        return [code == "200" for code in guests.attempt(f"sudo curl {tries}").stdout.split()]

    assert reached("https://good.example.com") == [True] * 2
    guests.sh("sudo bash -c 'echo > /dev/udp/203.0.113.2/7000' || true")
    assert reached(*others) == [False] * 8
    assert len(lab.seen("http")) == 2 and not lab.seen("udp")
    assert "other.example.com." not in [each["name"] for each in lab.seen("dns")]
    assert guests.sh("head -c 4 < /dev/tcp/127.0.0.1/5432") == "near"

    guests.sh('curl -fsS -H "Authorization: $API_KEY" https://api.example.com/hello')
    assert lab.seen("http")[-1]["headers"]["Authorization"] == key
    everything = f"env; ls /sys/class/net; sudo grep -rsI '' /run/stockade ~; ls {shlex.quote(str(world.top))} || true"
    found = guests.sh(everything)
    assert "API_KEY=" in found and not any(each in found for each in (key, SECRET, "SSH_AUTH_SOCK=", "\noutside\n"))

    guests.sh("sudo nft flush ruleset")
    assert reached("http://203.0.113.2") == [False] * 2
    assert "stockade policy allow --host other.example.com" in ok(guests("status"))
    ok(world.cli("policy", "allow", "--host", "other.example.com"))
    eventually(lambda: guests.attempt("curl -fs https://other.example.com/hello").stdout == "hello\n")
