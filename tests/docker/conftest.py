"""Containers, and servers for them to reach. These tests run as the root of the guest of scripts/test-docker."""

import functools
import os
import re
import socket
import socketserver
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

SERVERS = "203.0.113.2"  # see boot.sh
PROJECT = """
mkdir -p ~/code/hello ~/data ~/secrets && cd ~/code/hello
echo ada,36 > ~/data/people.csv && echo fake-key > ~/secrets/key
git config --global user.name Test && git config --global user.email test@example.com
printf 'test:\\n\\techo "int main() {}" | cc -xc - -o built && ./built && echo passed\\n' > Makefile
git init -qb main && git add . && git commit -qm First
"""


def docker(*args):
    return subprocess.run(["docker", *args], capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)


class Container:
    def __init__(self, name, user, is_default):
        self.name, self.user, self.is_default = name, user, is_default

    def run(self, script):
        """Run it in the project, with stderr in stdout."""
        path = "PATH=/usr/local/bin:/usr/bin:/bin:/opt/tools/bin:/opt/agents/node_modules/.bin"
        script = f"exec 2>&1; [ ! -d ~/code/hello ] || cd ~/code/hello\n{script}"
        return docker("exec", "--user", self.user, "--env", path, self.name, "bash", "-ec", script)

    def ok(self, script):
        done = self.run(script)
        print(done.stdout)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def fails(self, script, status=None):
        done = self.run(script)
        print(done.stdout)
        assert done.returncode == status if status else done.returncode, done.stdout + done.stderr
        assert "Traceback" not in done.stdout
        return done.stdout


class Names(socketserver.BaseRequestHandler):
    """Every name has the servers' address."""

    def handle(self):
        query, sock = self.request
        question = query[12 : query.index(0, 12) + 5]
        is_a = question.endswith(b"\0\1\0\1")
        record = b"\xc0\x0c\0\1\0\1\0\0\0\1\0\4" + socket.inet_aton(SERVERS)
        head = query[:2] + b"\x81\x80\0\1\0" + bytes([is_a]) + bytes(4)
        sock.sendto(head + question + record * is_a, self.client_address)


class Web(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.keys.append(self.headers["Authorization"])
        self.send_response(200)
        self.send_header("Content-Length", "6")
        self.end_headers()
        self.wfile.write(b"hello\n")


@pytest.fixture(scope="session")
def web(tmp_path_factory):
    """An HTTPS server, whose `keys` are the Authorization headers that it got."""
    folder = tmp_path_factory.mktemp("web")
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    names = "subjectAltName=DNS:example.com,DNS:api.example.com,DNS:example.org"
    subprocess.run([*new.split(), names, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer((SERVERS, 443), Web) as server, socketserver.UDPServer((SERVERS, 53), Names) as dns:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.keys, server.certificate = [], certificate
        for each in server, dns:
            threading.Thread(target=each.serve_forever, daemon=True).start()
        yield server


@functools.cache
def named_options(user):
    """What `stockade setup` asks for in a default container."""
    done = docker("run", "--rm", "--user", user, "stockade", "stockade", "setup")
    assert done.returncode == 125, done
    return re.search(r"--security-opt.*", done.stderr)[0].split()


@pytest.fixture(scope="session", params=["default-root", "default-user", "setup-root", "setup-user"])
def started(request, web):
    kind, user = request.param.split("-")
    options = named_options(user) if kind == "setup" else []
    options = [*options, "--volume", f"{os.environ['AGENTS']}:/opt/agents:ro"]
    options += ["--volume", f"{web.certificate}:/etc/test.pem:ro", "--env", "SSL_CERT_FILE=/etc/test.pem"]
    done = docker("run", "--detach", "--rm", *options, "stockade", "sleep", "inf")
    assert done.returncode == 0, done.stderr
    yield Container(done.stdout.strip(), user, kind == "default")
    docker("kill", done.stdout.strip())


@pytest.fixture
def box(started):
    """The container with a new home and project. In a default one, the user has chosen the landlock tier."""
    choice = "mkdir -p ~/.config/stockade && echo 'tier = \"landlock\"' > ~/.config/stockade/setup-v1.toml"
    started.ok(f"cd; chmod -R u+rwX ~; find ~ -mindepth 1 -delete{PROJECT}{choice * started.is_default}")
    return started
