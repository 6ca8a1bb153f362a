"""Names of the loopback, and DNS records other than addresses."""

import pytest
from clients import CURL, both_ways
from support import PYTHON, need, ok, sh

SRV = "_mongodb._tcp.db.example.com"


@pytest.fixture
def dig(tier):
    """It ignores RES_OPTIONS, and the landlock tier has no UDP."""
    return f"{need('dig')} +tries=1 +time=5" + " +tcp" * (tier == "landlock")


def asked(lab):
    found = [query["name"] for query in lab.seen("dns")]
    lab.forget()
    return found


@both_ways
def test_a_name_of_the_loopback_reaches_a_server_inside(world, tier, lab, way):
    server = f"{PYTHON} -um http.server -b 127.0.0.1 8123"
    urllib = f"""{PYTHON} -c 'import urllib.request as u; print(u.urlopen("http://local.test:8123/a").read())'"""
    script = f"""echo inside > a; {server} > log 2>&1 & until [ -s log ]; do sleep 0.05; done
    "$@" local.test:8123/a; {urllib}; kill $!; rm log; "$@" local.test:8080/hello"""
    assert ok(lab.bare(sh(script, *CURL))) == "inside\nb'inside\\n'\nhello\n"
    done = world.run([*way, *sh(script, *CURL)], "--host", "example.com")
    assert done.stdout == "inside\nb'inside\\n'\n", "the machine's own server stays closed"
    assert "--host-port 8080" in done.stderr
    assert ok(world.run([*way, *CURL, "local.test:8080/hello"], "--host", "local.test:8080")) == "hello\n"


def test_a_long_hosts_file_still_fits(world, lab):
    hosts = lab.folder / "hosts"
    world.stack.callback(hosts.write_text, before := hosts.read_text())
    blocked = "".join(f"127.0.0.1 blocked-{number}.example.com\n" for number in range(20000))
    hosts.write_text(f"{before}{blocked}127.0.1.1\tbad,name  Last.Test # a comment\r\n")
    names = ok(world.run(sh("echo $NO_PROXY"), "--host", "example.com")).strip().split(",")
    assert {"local.test", "last.test"} <= set(names)
    assert not {"bad", "pinned.test", "comment"} & set(names)


@pytest.mark.parametrize("flag", ["--network", "--host=*.example.com", "--host=db.example.com:27017"])
def test_records_of_an_allowed_name_are_as_outside(world, tier, lab, dig, flag):
    command = sh(f"{dig} +short {SRV} SRV db.example.com TXT db.example.com MX db.example.com CAA")
    assert len((outside := ok(lab.bare(command))).splitlines()) == 3
    done = world.run(command, flag)
    assert (ok(done), done.stderr) == (outside, "")


def test_node_finds_a_database_as_its_driver_does(world, tier, lab):
    code = f"""const dns = require("dns").promises;
    Promise.all([dns.resolveSrv("{SRV}"), dns.resolveTxt("db.example.com")]).then(console.log)"""
    assert "port: 7000" in (outside := ok(lab.bare([need("node"), "-e", code])))
    assert ok(world.run([need("node"), "-e", code], "--host", "db.example.com:27017")) == outside


def test_a_long_answer_a_missing_name_and_a_silent_server(world, tier, lab, dig):
    script = f"""{dig} TXT silent.example.com > /dev/null & sleep 0.3
    {dig} +time=1 +short TXT long.example.com | sort; {dig} TXT missing.test | grep -o NXDOMAIN; kill $!"""
    assert len((outside := ok(lab.bare(sh(script)))).split()) == 3
    assert ok(world.run(sh(script), "--network")) == outside


def test_no_query_carries_data_past_the_policy(world, tier, lab, dig):
    denied = [
        "TXT denied.example.org",
        "SRV _mongodb._tcp.denied.example.org",
        "TXT data.db.example.com",
        "SRV _data._tcp.db.example.com",
        "SRV _mongodb._data.db.example.com",
        "TXT db.example.com.example.org",
        "TYPE4711 db.example.com",
        "-x 203.0.113.77",
    ]
    command = sh("\n".join(f"{dig} +short {query}" for query in denied))
    lab.bare(command)
    assert len(asked(lab)) == len(denied)
    done = world.run(command, "--host", "db.example.com", "--localhost")
    assert (done.stdout, asked(lab)) == ("", [])
    assert "denied.example.org for its TXT record. To allow it: --host denied.example.org" in done.stderr
    assert ok(world.run(sh(f"{dig} +short {denied[3]}"), "--host", "_data._tcp.db.example.com"))
    lab.forget()

    command = sh(f"{dig} +ednsopt=65001:64617461 TXT Db.eXample.COM")
    for run, carries in (lab.bare, True), (lambda argv: world.run(argv, "--host", "db.example.com"), False):
        ok(run(command))
        (query,) = (bytes.fromhex(each["raw"]) for each in lab.seen("dns"))
        assert (b"data" in query, b"eXample" in query) == (carries, carries)
        lab.forget()


def test_the_records_of_a_short_name_are_looked_for_in_the_search_domain(world, lab):
    query = need("dig"), "+tcp", "SRV", "_mongodb._tcp.db.corp.test"
    for host, asked in ("other:27017", []), ("db:27017", ["_mongodb._tcp.db.corp.test."]):
        ok(world.run(query, "--host", host))
        assert [each["name"] for each in lab.seen("dns")] == asked
