"""The test network: two network namespaces joined by a cable, with no route out. `lab.py` starts this program.

The near one stands for the user's machine. The far one has a name server, web servers, sshd, a company's proxy
and the agents' APIs.
"""

import base64
import json
import os
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
import time
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset
import mock_github
import mock_models

NEAR = "10.9.0.1/24", "203.0.113.1/24", "fd00:9::1/64", "2001:db8::1/64"
FAR = "10.9.0.2/24", "203.0.113.2/24", "fd00:9::2/64", "2001:db8::2/64"
# By first label. Every other name under example.com and example.org is the public IPv4 address.
RECORDS = {"lan": "10.9.0.2", "lan6": "fd00:9::2", "six": "2001:db8::2", "loop": "127.0.0.1"}
RECORDS["near"] = "203.0.113.1"
OTHER_RECORDS = {"SRV": ["0 0 7000 www.example.com."], "MX": ["10 mail.example.com."], "TXT": ['"replicaSet=one"']}
side, folder = sys.argv[1], Path(sys.argv[2])


def note(kind, **facts):
    with open(folder / "seen", "ab", buffering=0) as file:  # in one write, so that long notes do not mix
        file.write(json.dumps({"kind": kind, **facts}).encode() + b"\n")


class Names(socketserver.BaseRequestHandler):
    def handle(self):
        if reply := self.answer(self.request[0]):
            self.request[1].sendto(reply, self.client_address)

    def answer(self, data):
        query = dns.message.from_wire(data)
        reply, (question,) = dns.message.make_response(query, recursion_available=True), query.question
        name = question.name.to_text().lower()
        note("dns", name=name, raw=data.hex())
        address = RECORDS.get(name.split(".")[0], "203.0.113.2")
        if not name.endswith((".example.com.", ".example.org.")) and name[:-1] not in mock_models.HOSTS:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        elif question.rdtype == (kind := dns.rdatatype.AAAA if ":" in address else dns.rdatatype.A):
            reply.answer.append(dns.rrset.from_text(question.name, 1, "IN", kind, address))
        elif texts := OTHER_RECORDS.get(question.rdtype.name):
            texts = [f'"{number:0250}"' for number in range(2)] if name.startswith("long.") else texts
            reply.answer.append(dns.rrset.from_text_list(question.name, 1, "IN", question.rdtype, texts))
        return None if name.startswith("silent.") else reply.to_wire()


class NamesByTcp(Names):
    def handle(self):
        while size := int.from_bytes(self.request.recv(2)):
            if reply := self.answer(self.request.recv(size, socket.MSG_WAITALL)):
                self.request.sendall(len(reply).to_bytes(2) + reply)


class Web(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # else closing on an unread upload would drop the answer

    def __init__(self, *args):
        super().__init__(*args, directory=folder / "www")

    def log_message(self, *args):
        pass

    def say(self, body, status=200, kind=None):
        self.send_response(status)
        if kind:
            self.send_header("Content-Type", kind)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def start_chunks(self):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def do_GET(self):
        note("http", path=self.path, headers=dict(self.headers))
        if self.path.startswith("/hello"):
            self.say(b"hello\n")
        elif self.path == "/events":  # it never ends, so a gateway that buffers shows nothing
            self.start_chunks()
            self.chunk(b"data: first\n\n")
            time.sleep(30)
        elif self.path == "/wait":
            note("cancelled", rest=self.rfile.read(1).hex())
        elif self.path == "/socket":
            self.wfile.write(b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\nearly")
            while data := self.rfile.read1(1 << 16):
                self.wfile.write(data)
        else:
            super().do_GET()

    do_TRACE = do_GET

    def do_POST(self):
        """Sends the body back while it is still coming."""
        note("http", path=self.path, headers=dict(self.headers))
        if self.path == "/early":
            self.close_connection = True
            return self.say(b"too large\n", 413)
        if self.path == "/accepted":
            self.say(b"", 202)
            return note("upload", size=len(self.rfile.read(int(self.headers["Content-Length"]))))
        self.start_chunks()
        left = int(self.headers["Content-Length"])
        while left and (data := self.rfile.read1(min(left, 1 << 16))):
            self.chunk(data)
            left -= len(data)
        self.chunk(b"")


class SecureWeb(Web):
    def setup(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "server.pem")
        self.request = context.wrap_socket(self.request, server_side=True)
        super().setup()

    def parse_request(self):
        parsed = super().parse_request()
        if parsed and self.headers["Host"] in mock_models.HOSTS:
            self.command = "API"
        return parsed

    def do_API(self):
        if mock_github.serves(self):
            return mock_github.answer(self, folder / "github", note)
        mock_models.answer(self, json.loads((folder / "script").read_text()), note)

    def finish(self):
        super().finish()
        self.request.close()


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.sendall(side.encode())
        while data := self.request.recv(1 << 16):
            self.request.sendall(data)


class Datagram(socketserver.BaseRequestHandler):
    def handle(self):
        note("udp")
        self.request[1].sendto(b"!", self.client_address)


class Ssh(socketserver.BaseRequestHandler):
    def handle(self):
        subprocess.run([sys.argv[3], "-i", "-f", folder / "sshd_config"], stdin=self.request, stdout=self.request)


class Proxy(Web):
    """It reaches every name, also those that the name server does not know."""

    def allowed(self):
        note("proxy", target=self.path)
        if self.headers["Proxy-Authorization"] == "Basic " + base64.b64encode(b"me:fake p@ssword").decode():
            return True
        self.say(b"", 407)

    def do_GET(self):
        if self.allowed():
            self.say(b"hello\n")

    def do_CONNECT(self):
        if self.allowed():
            self.close_connection = True
            with socket.create_connection(("127.0.0.1", self.path.rpartition(":")[2])) as server:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                peers = {server: self.request, self.request: server}
                while data := (source := select.select(list(peers), [], [])[0][0]).recv(1 << 16):
                    peers[source].sendall(data)


def serve(port, handler, base=socketserver.ThreadingTCPServer, address="::"):
    class Server(base):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        daemon_threads, request_queue_size = True, 4096

        def handle_error(self, *args):
            pass

    threading.Thread(target=Server((address, port), handler).serve_forever, daemon=True).start()


def configure(device, addresses):
    lines = ["link set lo up", f"link set {device} up"]
    lines += [f"address add {address} dev {device}{' nodad' * (':' in address)}" for address in addresses]
    subprocess.run(["ip", "-batch", "-"], input="\n".join(lines), text=True, check=True)


if side == "near":
    for name in "resolv.conf", "hosts", "passwd":
        subprocess.run(["mount", "--bind", folder / name, f"/etc/{name}"], check=True)
    far = ["unshare", "--net", sys.executable, __file__, "far", *sys.argv[2:]]
    far = subprocess.Popen(far, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    far.stdout.readline()
    subprocess.run(f"ip link add near type veth peer name far netns {far.pid}".split(), check=True)
    configure("near", NEAR)
    far.stdin.write(b"\n")
    assert far.stdout.readline()
    serve(7000, Echo)
    serve(5432, Echo, address="127.0.0.1")
    serve(8080, Web, address="127.0.0.1")
else:
    print(flush=True)
    input()
    configure("far", FAR)
    serve(53, Names, socketserver.ThreadingUDPServer, "10.9.0.2")
    serve(7000, Datagram, socketserver.ThreadingUDPServer, "203.0.113.2")
    for port, handler in {
        22: Ssh,
        53: NamesByTcp,
        80: Web,
        443: SecureWeb,
        3128: Proxy,
        7000: Echo,
        8080: Web,
        8443: SecureWeb,
    }.items():
        serve(port, handler)
print(flush=True)
sys.stdin.read()
os._exit(0)
