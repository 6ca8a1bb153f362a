"""HTTP/2 and gRPC through the gateway, with Node's and grpcio's servers."""

import json
import os
import sys
from pathlib import Path

import pytest
from clients import CURL, both_ways
from support import SECRET, need, ok, sh, until, write

HOST = "near.example.com"
SECURE, PLAIN = f"https://{HOST}:9443", f"http://{HOST}:9080"
WITH_KEY = "--secret", f"KEY={HOST}:9443"
VENV = "--read", sys.prefix
curl = " ".join(CURL) + ' -H "Authorization: Bearer $KEY"'
GRPC = """
import grpc, os, queue, sys
target, *methods = sys.argv[1:]
options = [("grpc.default_authority", name)] if (name := os.environ.get("AUTHORITY")) else []
secure = target.endswith("443") and grpc.ssl_channel_credentials()
channel = grpc.secure_channel(target, secure) if secure else grpc.insecure_channel(target, options)
metadata = [("authorization", "Bearer " + os.environ.get("KEY", ""))]
for method in methods:
    messages = queue.Queue()
    try:
        answers = channel.stream_stream(method)(iter(messages.get, None), timeout=20, metadata=metadata)
        for message in b"one", os.urandom(3 << 20), b"fail":  # each only after the answer to the last
            messages.put(message)
            assert next(answers) == message
    except grpc.RpcError as error:
        print(error.code().name, error.details())
    messages.put(None)
"""
WORKED = "NOT_FOUND no such thing\n"
# Each argument is a request's headers. All go at once, over one connection.
CLIENT = """
const [url, ...requests] = process.argv.slice(1), session = require("http2").connect(url);
const ask = (text) => new Promise((done) => {
  const { body, ...headers } = JSON.parse(text), request = session.request(headers, { endStream: !body });
  request.on("response", (got) => done(got[":status"])).on("error", (error) => done(error.code)).resume();
  if (body) request.end(body);
});
Promise.all(requests.map(ask)).then((all) => { console.log(...all); session.destroy(); });
"""


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("KEY", SECRET)


@pytest.fixture
def node(world, lab):
    lab.serve(world, need("node"), "lab_http2.js")


@pytest.fixture
def grpc(world, lab, monkeypatch):
    monkeypatch.setenv("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", str(lab.authority))
    lab.serve(world, sys.executable, "lab_grpc.py")


def call(port, *methods):
    return [sys.executable, "-c", GRPC, f"{HOST}:{port}", *methods]


def requests(url, *headers):
    return [need("node"), "-e", CLIENT, url, *map(json.dumps, headers)]


def sent(lab):
    found = [(each["path"], each["headers"].get("authorization")) for each in lab.seen("http")]
    lab.forget()
    return found


@both_ways
def test_grpc_without_tls_reaches_its_name_and_no_other(world, tier, lab, grpc, way):
    flags = *VENV, "--host", f"{HOST}:50051"
    assert ok(world.run([*way, *call(50051, "/a/b")], *flags)) == WORKED
    other = [*way, "AUTHORITY=other.example.com", *call(50051, "/a/b")]
    assert ok(lab.bare(other)) == WORKED
    lab.forget()
    done = world.run(other, *flags)
    assert done.stdout.startswith("PERMISSION_DENIED stockade: the policy does not allow other.example.com")
    assert "other.example.com (over a connection to near.example.com:50051)" in done.stderr
    assert not sent(lab)


@pytest.mark.parametrize("port", [50443, 50051], ids=["TLS", "plain"])
def test_grpc_gets_the_secret_and_keeps_to_its_methods(world, tier, lab, grpc, port):
    command = call(port, "/a/get", "/a/delete", "/a/get")
    assert ok(lab.bare(command)) == WORKED * 3
    lab.forget()
    first, second, third = ok(world.run(command, *VENV, "--secret", f"KEY=POST {HOST}:{port}/a/get")).splitlines(True)
    assert first == third == WORKED
    assert second.startswith("PERMISSION_DENIED") and f"--host 'POST {HOST}:{port}/a/delete'" in second
    assert sent(lab) == [("/a/get", f"Bearer {SECRET}")] * 2


@both_ways
def test_a_client_gets_the_version_that_it_would_get_outside(world, tier, lab, node, way):
    script = "; ".join(
        f"{curl} -w '%{{http_version}}\n' {each}/hello"
        for each in (SECURE, f"--http1.1 {SECURE}", "https://api.example.com")
    )
    outside = ok(lab.bare(sh(script)))
    assert outside.split() == ["hello", "2", "hello", "1.1", "hello", "1.1"]
    lab.forget()
    assert ok(world.run([*way, *sh(script)], *WITH_KEY, "--secret", "KEY=api.example.com")) == outside
    assert sent(lab)[:2] == [("/hello", f"Bearer {SECRET}")] * 2


def test_the_secret_goes_with_no_other_request(world, lab, node):
    for options in "-X TRACE", "-H 'Host: other.example.com'", f"--request-target {SECURE}/hello":
        command = sh(f"{curl} {options} {SECURE}/hello")
        if "target" not in options:  # Node takes none such
            lab.bare(command)
            assert sent(lab) == [("/hello", f"Bearer {SECRET}")]
        for flags in [], ["--network", "--localhost"]:
            assert "stockade: " in world.run(command, *WITH_KEY, *flags).stdout
            assert not sent(lab)


@pytest.mark.parametrize("url", [SECURE, PLAIN])
def test_rules_hold_for_each_stream_of_a_connection(world, lab, node, url):
    place = url.partition("//")[2]
    graphql = {":method": "POST", ":path": "/graphql", "content-type": "application/json"}
    long_query = json.dumps({"query": "{a}", "variables": {"b": "c" * 100_000}})
    allowed = [{":path": "/open/a"}, {":path": "/open/x/../b"}, graphql | {"body": long_query}]
    denied = [
        {":path": "/closed"},
        {":path": "/open/../closed"},
        {":path": "/open/a", ":method": "DELETE"},
        {":path": "/open/a", "x-http-method-override": "DELETE"},
        {":path": "/open/a", "body": "GET /closed HTTP/1.1"},
        {":path": "/open/a", ":authority": "other.example.com"},
        graphql | {"body": '{"query": "mutation {a}"}'},
    ]
    command = requests(url, *denied, *allowed)
    assert ok(lab.bare(command)).split() == ["200"] * 10
    lab.forget()
    done = world.run(command, "--host", f"GET {place}/open/*", "--host", f"GRAPHQL {place}/graphql")
    assert ok(done).split() == ["403"] * 7 + ["200"] * 3
    assert sorted(path for path, _ in sent(lab)) == ["/graphql", "/open/a", "/open/b"]
    assert f"--host 'GET {place}/closed'" in done.stderr


def test_more_streams_than_the_server_takes_wait_their_turn(world, lab, node):
    assert ok(world.run(requests(SECURE, *[{":path": "/hello"}] * 300), *WITH_KEY)).split() == ["200"] * 300


UNEVEN = """
const session = require("http2").connect(process.argv[1], { maxSessionMemory: 999 }), { once } = require("events");
const read = async (request) => { await once(request.resume(), "end"); process.stdout.write("."); };
const post = () => session.request({ ":method": "POST", ":path": "/hello" }).end(Buffer.alloc(1 << 20));
(async () => {
  await Promise.all(Array.from({ length: 40 }, post).map(read));
  const unread = Array.from({ length: 9 }, () => session.request({ ":path": "/large" }));
  await new Promise((done) => setTimeout(done, 500));
  for (const request of unread.reverse()) await read(request);
  session.destroy();
})();
"""


def test_streams_that_wait_or_are_not_read_hold_up_no_other(world, lab, node):
    assert ok(world.run([need("node"), "-e", UNEVEN, SECURE], *WITH_KEY)) == "." * 49


def test_bodies_stream_and_end_as_they_do_outside(world, lab, node):
    Path("big").write_bytes(os.urandom(20 << 20))
    script = f"""
    {curl} -T big {SECURE}/echo | cmp - big && echo same
    {curl} {SECURE}/leaves {SECURE}/hello
    {curl} {SECURE}/breaks; echo " $?"
    {curl} -I --suppress-connect-headers {SECURE}/hello | head -1
    {curl} -N {SECURE}/events > events & until [ -s events ]; do sleep 0.05; done; kill $!; cat events; rm events
    """
    outside = ok(lab.bare(sh(script)))
    assert outside.split() == ["same", "before", "after", "hello", "part", "92", "HTTP/2", "200", "first"]
    until(lambda: lab.seen("cancelled"))
    lab.forget()
    assert ok(world.run(sh(script), *WITH_KEY)) == outside
    until(lambda: lab.seen("cancelled"))


def test_a_server_that_is_not_trusted_or_speaks_no_http2_is_explained(world, lab, grpc, monkeypatch):
    done = world.run(
        [*CURL, "--noproxy", "*", "--http2-prior-knowledge", "http://api.example.com"], "--host", "api.example.com"
    )
    assert done.returncode and not lab.seen("http")
    lab.distrust(monkeypatch)
    said = ok(world.run(call(50443, "/a/b"), *VENV, "--secret", f"KEY={HOST}:50443"))
    assert said.startswith("UNAVAILABLE") and "its certificate is not trusted" in said
    assert not sent(lab)


def test_bad_frames_and_floods_end_only_their_own_connection(world, lab, node):
    code = f"""
import hpack, os, socket
def frame(kind, flags, stream, body): return len(body).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + body
start = b"PRI * HTTP/2.0\\r\\n\\r\\nSM\\r\\n\\r\\n" + frame(4, 0, 0, b"")
endless_head = frame(1, 0, 1, b"") + frame(9, 0, 1, b"") * 9999
def post(*more, path="/hello"):
    head = [(":method", "POST"), (":scheme", "http"), (":authority", "{HOST}:9080"), (":path", path), *more]
    return frame(1, 5, 1, hpack.Encoder().encode(head))
heads = post(("x", "a\\r\\nHost: b")), post(("Content-Length", "5")), post(path="/a b"), post(("content-length", "5"))
for bad in b"\\xff" * 99, frame(1, 5, 1, b"\\xff" * 9), frame(0, 0, 7, b"x"), endless_head, *heads:
    with socket.create_connection(("{HOST}", 9080), 20) as s:
        try:
            s.sendall(start + bad)
            while (data := s.recv(999)) and b'stockade:' not in data: pass
        except ConnectionError: pass
os.execvp("curl", [*{CURL}, "--noproxy", "*", "--http2-prior-knowledge", "{PLAIN}/hello"])
"""
    assert ok(world.run([sys.executable, "-c", code], *VENV, "--host", f"{HOST}:9080")) == "hello\n"
    assert len(sent(lab)) == 1


def test_a_stream_waits_for_the_user_alone_and_a_revoked_one_is_cut(world, lab, node):
    events = f"GET {HOST}:9443/events"
    code = f"""
import stockade, time
def decide(request):
    while '/hello' not in open({str(lab.folder / "seen")!r}).read(): time.sleep(0.01)
    return 'asked' in str(request)
policy = stockade.Policy.profile("project").extend(host=["GET {HOST}:9443/hello"])
with stockade.Sandbox(policy, on_request=decide) as box:
    box.run({requests(SECURE, {":path": "/asked"}, {":path": "/other"}, {":path": "/hello"})!r})
    box.allow(host=[{events!r}])
    stream = box.popen(["curl", "-sN", "{SECURE}/events"], stdout=-1)
    stream.stdout.readline()
    box.revoke(host=[{events!r}])
    print(stream.wait(20) != 0)
"""
    assert ok(lab.bare([sys.executable, write(world.outside / "main.py", code)])).split() == [
        "200",
        "403",
        "200",
        "True",
    ]
