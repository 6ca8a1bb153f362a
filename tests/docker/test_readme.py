"""The README's examples, in a default container and in one with the options that `stockade setup` names."""

import re

import pytest

SERVER = "require('http').createServer((_, r) => r.end('served')).listen(3000, '127.0.0.1')"
OWN_SERVERS = """const net = require("net");
for (const place of [{ port: 3001, host: "127.0.0.1" }, { path: `${process.env.TMPDIR}/socket` }]) {
  const server = net.createServer((client) => client.end("served\\n")).listen(place, () => {
    net.connect(place).on("data", (data) => process.stdout.write(data)).on("end", () => server.close());
  });
}"""
AGENT = """import os, urllib.request as u
print(key := os.environ["API_KEY"])
print(u.urlopen(u.Request("https://api.example.com", headers={"Authorization": key})).read())"""
LIBRARY = """import stockade
with stockade.Sandbox(stockade.Policy.profile("project")) as box:
    print(box.run(["make", "test"], capture_output=True, text=True, timeout=60).stdout)"""


def test_doctor_and_setup_say_what_the_container_allows(box):
    said = box.ok("stockade doctor")
    if box.is_default:
        assert "stockade setup" in said
        assert "--security-opt seccomp=unconfined" in box.fails("stockade setup", 125)
        assert "Choose once" in box.fails("rm ~/.config/stockade/*; stockade run -- true", 125)
        box.ok("stockade setup --tier landlock")
    else:
        assert "the namespaces tier works" in box.ok("stockade setup")
    assert f"{'landlock' if box.is_default else 'namespaces'} tier" in box.ok("stockade run -- true")


def test_verify(box):
    box.ok("stockade verify")


def test_demo(box):
    assert "Traceback" not in box.ok("python3 /opt/clone/examples/demo.py")


def test_a_denied_read_is_explained_and_granted(box):
    assert "people.csv: --read " in box.fails("stockade run --explain -- cat ~/data/people.csv", 1)
    assert box.ok("stockade run -q --read ~/data/people.csv -- cat ~/data/people.csv") == "ada,36\n"


def test_an_env_file_is_hidden_or_the_run_is_refused(box):
    assert "fake-token" in box.ok("echo TOKEN=fake-token > .env; cat .env")
    run = "stockade run -q -- cat .env"
    said = box.fails(run, 125) if box.is_default else box.ok(run)
    assert "fake-token" not in said
    assert ("stockade setup" if box.is_default else "Stockade hides this file") in said


def test_make_and_commit(box):
    assert "passed" in box.ok("stockade run -- sh -c 'make test && git add . && git commit -qm Second'")
    assert box.ok("git log -1 --format=%s") == "Second\n"


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini"])
def test_an_agent_starts(box, agent):
    assert re.search(r"^(codex-cli )?\d+\.\d+\.\d+", box.ok(f"stockade run -q -- {agent} --version"), re.MULTILINE)


def test_review(box):
    run = "stockade run --review -- sh -c 'echo new > notes; echo more >> Makefile'"
    if box.is_default:
        assert "stockade setup" in box.fails(run, 125)
        return
    assert "+new" in box.ok(f"{run}; test ! -e notes; stockade review diff")
    assert box.ok("stockade review apply > /dev/null 2>&1; cat notes") == "new\n"


def test_learn(box):
    box.run("stockade learn --yes -- cat ~/data/people.csv")
    assert "ada,36" in box.ok("stockade run -c stockade.toml -- cat ~/data/people.csv")


def test_memory_limit(box):
    box.ok("echo 'def test(): assert open(\"'$HOME'/data/people.csv\").read()' > test_it.py")
    assert "1 passed" in box.ok("stockade run --read ~/data --memory 2048 -- pytest")
    hog = "python3 -c 'import time; kept = b\"x\" * (200 << 20); time.sleep(3)'"
    box.ok(hog)
    assert "memory" in box.fails(f"stockade run --memory 64 -- {hog}")


@pytest.mark.parametrize("proxy", ["", "--noproxy '*'"], ids=["proxy", "direct"])
def test_a_host(box, proxy):
    curl = f"curl -fsS --cacert /etc/test.pem {proxy}"
    assert box.ok(f"{curl} https://example.org") == "hello\n"
    assert box.ok(f"stockade run -q --host example.com -- {curl} https://example.com") == "hello\n"
    assert "--host example.org" in box.fails(f"stockade run -q --host example.com -- {curl} https://example.org")


def test_a_published_port(box):
    box.ok(f"""echo "{SERVER}" > server.js; echo '{{"scripts": {{"dev": "node server.js"}}}}' > package.json""")
    run = "stockade run --host example.com --publish 3000 -- npm run dev"
    fetch = "curl -fs --retry 100 --retry-delay 2 --retry-all-errors localhost:3000"
    assert "served" in box.ok(f"{run} & trap 'kill $!; wait' EXIT; {fetch}")


def test_a_program_reaches_its_own_servers(box):
    box.ok(f"cat > own.js << 'END'\n{OWN_SERVERS}\nEND")
    for flags in "", "--host example.com":
        assert box.ok(f"stockade run -q {flags} -- node own.js").split() == ["served", "served"]


def test_a_secret(box, web):
    said = box.ok(
        f"echo '{AGENT}' > agent.py\n"
        "API_KEY=fake-key-4711 stockade run --secret API_KEY=api.example.com -- python3 agent.py"
    )
    assert "placeholder" in said
    assert "hello" in said
    assert "fake-key-4711" not in said
    assert web.keys.pop() == "fake-key-4711"


def test_permissive_with_a_denied_folder(box):
    box.ok("printf '#!/bin/sh\\ncat ~/data/people.csv ~/secrets/key\\n' > install.sh; chmod +x install.sh")
    assert "fake-key" in box.ok("./install.sh")
    said = box.fails("stockade run -p permissive --deny ~/secrets -- ./install.sh")
    assert "fake-key" not in said
    assert "ada,36" in said


def test_the_library(box):
    assert "passed" in box.ok(f"/opt/uv/stockade/bin/python -P -c '{LIBRARY}'")


def test_a_workspace_names_what_it_lacks(box):
    assert "qemu" in box.fails("stockade workspace start --agent claude", 125)
