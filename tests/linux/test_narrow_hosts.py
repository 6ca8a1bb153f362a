"""Rules that allow a host by method and path."""

import os
import shlex

import pytest
from clients import both_ways
from screens import Screen
from support import BIN, SECRET, conversation, ok, refused, sh

RULE = "--host", "GET www.example.com/hello/*"
CURL = "curl -sS --path-as-is --max-time 20"
ALLOWED = {
    "/hello/a?x=/../y": "/hello/a?x=/../y",
    "/other/../hello/./b": "/hello/b",
    "/%68ello//c": "/hello/c",
    "/hello/@scope%2Fname": "/hello/@scope%2Fname",
}
DENIED = "/hello", "/hello/../hello2", "/hello/%2e%2E/x", "/hello/..%2Fx", "/hello/%252e%252e/x", "/hello/..;/x"


def paths(lab):
    found = [each["path"] for each in lab.seen("http")]
    lab.forget()
    return found


@both_ways
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_only_the_named_requests_arrive_and_in_the_form_that_was_matched(world, tier, lab, way, scheme):
    base = f"{scheme}://www.example.com"
    denied = [shlex.quote(base + path) for path in DENIED]
    denied += [f"{how} {base}/hello/a" for how in ("-d x", "-H 'X-HTTP-Method-Override: PUT'", "-X GET -d x")]
    script = "; ".join(f"{CURL} {each}" for each in denied)
    lab.bare(sh(script))
    assert len(paths(lab)) == len(denied)
    one_connection = " ".join(shlex.quote(base + path) for path in (*ALLOWED, "/hello2"))
    done = world.run([*way, *sh(f"{CURL} {one_connection}; {script}")], *RULE)
    assert paths(lab) == list(ALLOWED.values())
    assert done.stdout.count("stockade request --host") == len(denied) + 1
    assert "stockade request --host 'POST www.example.com/hello/a'\n" in done.stdout


def test_a_secret_goes_only_with_the_requests_of_its_rule(world, lab, monkeypatch):
    monkeypatch.setenv("KEY", SECRET)
    curl, url = f'{CURL} -H "Authorization: $KEY"', "https://www.example.com/hello"
    script = sh(f"{curl} {url}/a {url}/../hello2; {curl} -d x {url}/a")
    for command, flags, sent in (
        (lab.bare, None, [True] * 3),
        (world.run, ["--host", "www.example.com"], [True, False, False]),
        (world.run, [], [True]),
    ):
        lab.forget()
        command(script, *([] if flags is None else ["--secret", f"KEY={RULE[1]}", *flags]))
        assert [each["headers"]["Authorization"] == SECRET for each in lab.seen("http")] == sent


def test_a_request_waits_for_the_watcher_who_allows_just_that(world, lab):
    screen = Screen(world, [*world.launcher, "watch"])
    screen.expect("watching")
    process = world.start(sh(f"{CURL} -d sent https://www.example.com/form"), *RULE)
    screen.expect("--host 'POST www.example.com/form'")
    screen.expect("[n] no?")
    assert not paths(lab)
    screen.type("r")
    assert process.communicate()[0] == "sent"


def test_a_narrow_rule_reaches_a_run_that_opens_tls_and_else_takes_a_restart(world, lab, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{BIN}")
    wanted, fetch = ("--host", "GET api.example.com/hello2"), f"{CURL} https://api.example.com/hello2"
    process, run = conversation(world)
    assert "takes a restart" in world.cli("policy", "allow", "--once", *wanted).stderr
    assert "hello\n" not in run(fetch)
    process.communicate()
    _, run = conversation(world, *RULE)
    assert "hello\n" not in run(fetch)
    ok(world.cli("policy", "allow", *wanted))
    assert run(fetch) == "hello\n"
    assert "stockade request" in run(f"{fetch}3")
    assert run("stockade why connect https://api.example.com/hello2 >/dev/null; echo $?") == "0\n"
    ok(world.cli("policy", "forget", *wanted))
    assert "hello\n" not in run(fetch)


@pytest.mark.parametrize(
    ("target", "status", "words"),
    [
        ("https://www.example.com/hello/a", 0, RULE[1]),
        ("HEAD www.example.com/x/../hello/a", 0, RULE[1]),
        ("POST https://www.example.com/hello/a", 1, "--host 'POST www.example.com/hello/a'"),
        ("https://www.example.com/hello/../x", 1, "--host 'GET www.example.com/x'"),
        ("www.example.com", 1, "only some requests are allowed"),
    ],
)
def test_why_answers_for_a_request(world, target, status, words):
    done = world.cli("why", *RULE, "connect", target)
    assert (done.returncode, words in done.stdout) == (status, True), done


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("GET https://example.com/a", "Leave out the scheme"),
        ("FETCH example.com", "GET,POST example.com/*"),
        ("GET example.com/a?b=c", "no query string"),
        ("GET example.com/a/../b", ".. segment"),
        ("10.0.0.0/8", "--lan"),
    ],
)
def test_a_bad_rule_is_refused_with_its_remedy(world, rule, words):
    refused(world.run(["true"], "--host", rule), words)
