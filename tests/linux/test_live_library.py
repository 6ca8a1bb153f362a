"""`allow`, `revoke` and `on_request`. What needs the test network runs as a program on its near side."""

import asyncio
import os
import socket
import sys

import pytest
from support import BIN, ok, python, write

import stockade

START = """
import sys, stockade
policy = stockade.Policy.profile("project").extend(tier=sys.argv[1])
def fetch(box, host="www.example.com"):
    done = box.run(["curl", "-s", f"http://{host}/hello"], capture_output=True, text=True)
    print(done.stdout.strip() == "hello", *(denial.flag for denial in done.denials))
"""


def in_lab(lab, tier, code, first=""):
    return ok(lab.bare([sys.executable, "-c", first + START + code, tier])).splitlines()


def test_a_host_is_allowed_and_revoked(world, tier, lab):
    code = """
with stockade.Sandbox(policy) as box:
    fetch(box)
    box.allow(host=["www.example.com"])
    fetch(box)
    print(box.policy == policy.extend(host=["www.example.com"]))
    stream = box.popen(["curl", "-sN", "http://www.example.com/events"], stdout=-1)
    stream.stdout.readline()
    box.revoke(host=["www.example.com"])
    print(stream.wait())
    fetch(box)
with stockade.Sandbox(policy.extend(host=["*.example.com", "www.example.com"])) as box:
    try: box.revoke(host=["www.example.com"])
    except stockade.EnforcementError as error: print(error)
"""
    refusal, still = (
        "False --host www.example.com",
        "--host www.example.com: another rule of the policy still allows it",
    )
    assert in_lab(lab, tier, code) == [refusal, "True", "True", "56", refusal, still]


@pytest.mark.parametrize("first", ["", "from gevent import monkey; monkey.patch_all()"], ids=["threads", "gevent"])
def test_on_request_decides_about_a_connection(world, tier, lab, first):
    code = """
def decide(request):
    if "api" in str(request): raise KeyError("oops")
    return request.keywords == {"host": ["www.example.com"]}
with stockade.Sandbox(policy, on_request=decide) as box:
    for host in "www.example.com", "six.example.com":
        fetch(box, host)
    print(*box.run(["curl", "-s", "http://api.example.com"]).notices)
"""
    granted, refused, failed = in_lab(lab, tier, code, first)
    assert (granted, refused) == ("True", "False --host six.example.com")
    assert "on_request raised KeyError" in failed


def test_an_async_on_request_hears_the_reason(world, namespaces, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{BIN}")
    file, heard = write(world.home / "data/file", "text"), []

    async def decide(request):
        await asyncio.sleep(0)
        heard.append((request.flags, request.reason))
        return request.reason == "please"

    async def main():
        async with stockade.AsyncSandbox(world.policy(), on_request=decide) as box:
            ask = ["stockade", "request", "--read", file, "--reason"]
            codes = [(await box.run([*ask, reason])).returncode for reason in ("now", "please")]
            codes.append((await box.run(["cat", file])).returncode)
            await box.revoke(read=[file])
            return [*codes, (await box.run(["cat", file])).returncode]

    assert asyncio.run(main()) == [1, 0, 0, 1]
    assert heard == [((f"--read {file}",), reason) for reason in ("now", "please")]


def test_a_mistake_changes_nothing(world, tier):
    with stockade.Sandbox(world.policy()) as box:
        for keywords in {"host": ["example.com", "a b"]}, {"hots": ["example.com"]}:
            with pytest.raises(stockade.PolicyError):
                box.allow(**keywords)
        assert box.policy == world.policy()
    with pytest.raises(stockade.StockadeError, match="closed"):
        box.allow(host=["example.com"])
    with pytest.raises(TypeError):
        stockade.Sandbox(world.policy(), on_request=asyncio.sleep)


def test_policy_allow_does_not_reach_the_librarys_sandboxes(world, tier):
    server = world.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    port = server.getsockname()[1]
    connect = python(f"import socket; socket.create_connection(('127.0.0.1', {port}))")
    with stockade.Sandbox(world.policy()) as box:
        ok(world.cli("policy", "allow", "--host-port", port))
        assert box.run(connect).returncode == 1
        assert f"--host-port {port}" in ok(world.cli("ps"))
        box.allow(host_port=[port])
        ok(box.run(connect))
