"""The gateway's decisions, as pure functions and with a stub resolver. Nothing here opens a connection."""

import random
from ipaddress import ip_address

import pytest
from handshakes import client_hello

from stockade.gateway import addresses, dial, sniffing
from stockade.gateway.addresses import AddressClass
from stockade.gateway.rules import Rules
from stockade.policy.hosts import canonical, parse_pattern

EVERY_CLASS = frozenset(AddressClass)


def rules(*hosts, classes=()):
    return Rules(frozenset(classes), tuple(map(parse_pattern, hosts)))


@pytest.fixture
def resolver(world, monkeypatch):
    """Each lookup takes the next answer."""
    answers, asked = [], []

    def look_up(name):
        asked.append(name)
        return list(map(ip_address, answers.pop(0).split()))

    monkeypatch.setattr(dial, "look_up", look_up)
    monkeypatch.setattr(dial, "class_of", addresses.classify)
    return answers, asked


@pytest.mark.parametrize(
    ("kind", "samples"),
    [
        ("network", "203.0.113.5 172.32.0.1 100.128.0.1 2001:db8::1 ::ffff:203.0.113.5 64:ff9b::cb00:7105"),
        ("lan", "10.0.0.1 172.31.255.255 192.168.0.1 100.64.0.1 fd12::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::"),
        ("localhost", "127.0.0.1 127.255.0.9 0.0.0.0 ::1 :: ::ffff:127.0.0.1"),
        (None, "169.254.169.254 fe80::1 ::ffff:169.254.0.1 64:ff9b::a9fe:1 fd00:ec2::254 100.100.100.200"),
        (None, "224.0.0.1 255.255.255.255 0.1.2.3 ff02::1 ::127.0.0.1 64:ff9b::7f00:1 2001::1"),
    ],
)
def test_address_classes(kind, samples):
    assert {addresses.classify(ip_address(sample)) for sample in samples.split()} == {kind}


def test_no_policy_reaches_a_link_local_address(resolver):
    resolver[0].append("169.254.169.254")
    for name in "169.254.169.254", "example.com":
        with pytest.raises(dial.Refused) as caught:
            dial.route(rules(name, classes=EVERY_CLASS), name, 80)
        assert caught.value.denial.flag == ""


def test_a_name_has_one_spelling():
    assert {canonical(name) for name in ("API.Example.COM", "api.example.com.")} == {"api.example.com"}
    assert {canonical(name) for name in ("127.0.0.1", "::FFFF:7f00:1", "127.0.0.1.")} == {"127.0.0.1"}


@pytest.mark.parametrize(
    "name",
    [
        *("example.com\0.evil.test", "example.com\n", "a b.example.com", "evil.test/.example.com", "a@example.com"),
        *("evil.test#.example.com", "example.com..", ".example.com", "", "a" * 64 + ".com", "a." * 127 + "com"),
        *("\u0435xample.com", "example\u3002com", "\u212aey.com", "a\\.example.com", "%61.example.com", "fe80::1%lo"),
        *("2130706433", "0x7f000001", "0x7f.1", "127.1", "0177.0.0.1", "127.0.0.01", "1.2.3.4.5", "example.0x"),
    ],
)
def test_odd_names_are_no_names(name):
    with pytest.raises(ValueError):
        canonical(name)


@pytest.mark.parametrize(
    "name", ["evilexample.com", "example.com.evil.test", "example.com", "a.example.co", "a.example.org"]
)
def test_look_alikes_are_refused_without_a_lookup(resolver, name):
    with pytest.raises(dial.Refused):
        dial.route(rules("*.example.com", "example.org", classes=[AddressClass.LOCALHOST]), name, 443)
    assert resolver[1] == []


def test_only_the_checked_address_is_dialled(resolver, monkeypatch):
    answers, asked = resolver
    answers += ["10.0.0.1 203.0.113.5 127.0.0.1", "127.0.0.1"]
    monkeypatch.setattr(dial, "_first_to_answer", lambda targets, port, *_: (targets, port))
    monkeypatch.setattr(dial, "tune", lambda dialled: dialled)
    route = dial.route(rules("*.example.com"), "a.example.com", 443)
    assert dial.connect(route, None) == ((ip_address("203.0.113.5"),), 443)
    assert asked == ["a.example.com"]
    with pytest.raises(dial.Refused) as caught:
        dial.route(rules("*.example.com"), "a.example.com", 443)
    assert caught.value.denial.flag == "--host a.example.com"


def test_a_client_hello_is_read_however_it_is_cut():
    hello = client_hello("example.com")
    in_records = b"".join(
        hello[:3] + len(hello[at : at + 3]).to_bytes(2) + hello[at : at + 3] for at in range(5, len(hello), 3)
    )
    for data in hello, in_records:
        assert {sniffing.read(data[:size]) for size in range(1, len(data))} == {None}
        assert sniffing.read(data) == ("tls", "example.com", ())
    assert sniffing.read(client_hello(None)) == ("tls", None, ())
    with pytest.raises(ValueError):
        sniffing.read(b"\x15\3\1\0\2\1\0" + hello)


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (b"GET / HTTP/1.1\r\n", "http"),
        (b"\r\n get\t/ http/1.0", "http"),
        (b"GET /a", None),
        (b"SSH-2.0-x\r\n", "ssh"),
        (b"\0\0\0\x08\x04\xd2\x16\x2f", "other"),
        (b"*1\r\n", "other"),
        (b'{"id": 1}', "other"),
        (b"\5", "other"),
        (b"SSH-2.0-x / ", None),
        (b"SSH-2.0-x / HTTP/1.1\r\n", "http"),
        (b"EHLO example.com\r\n", "other"),
    ],
)
def test_other_protocols_are_told_by_their_first_bytes(data, kind):
    assert (sniffing.read(data) or [None])[0] == kind


def test_a_mangled_client_hello_gives_an_answer_or_a_value_error():
    rng, hello, outcomes = random.Random(1), client_hello("example.com"), set()
    for _ in range(5000):
        data = bytearray(hello)
        for _ in range(rng.randint(1, 4)):
            data[rng.randrange(200)] = rng.randrange(256)
        try:
            outcomes.add((sniffing.read(bytes(data)) or ["more"])[0])
        except ValueError:
            outcomes.add("refused")
    assert outcomes >= {"tls", "more", "refused"}
