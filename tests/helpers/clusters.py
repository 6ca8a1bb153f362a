"""The cluster that scripts/test-cluster starts. Each test gets a namespace, and a user with only the shipped role."""

import base64
import http.client
import json
import os
import socket
import ssl
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding
from guests import eventually
from support import python, write

FOLDER = Path(os.environ.get("STOCKADE_TEST_CLUSTER", "/nonexistent"))
ROLE = Path(__file__).parents[2] / "deploy/role.yaml"
GROUPS = {"networkpolicies": "networking.k8s.io", "runtimeclasses": "node.k8s.io"}
GROUPS |= dict.fromkeys(("roles", "rolebindings"), "rbac.authorization.k8s.io")
# From the test network's loopback to the socket that ssh forwards.
RELAY = """
import asyncio, os, sys
async def copy(reader, writer):
    try:
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    finally:
        writer.close()
async def relay(*near):
    far = await asyncio.open_unix_connection("api")
    await asyncio.gather(copy(near[0], far[1]), copy(far[0], near[1]), return_exceptions=True)
async def main():
    os.chdir(sys.argv[1])
    server = await asyncio.start_server(relay, "127.0.0.1", 6443)
    print(flush=True)
    await server.serve_forever()
asyncio.run(main())
"""


def write_kubeconfig(home, server, user, **cluster):
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "c", "user": "u", "namespace": cluster.pop("namespace")}}],
        "clusters": [{"name": "c", "cluster": {"server": server, **cluster}}],
        "users": [{"name": "u", "user": user}],
    }
    return write(home / ".kube/config", json.dumps(config))


class Cluster:
    def __init__(self, world, lab):
        if not FOLDER.exists():
            pytest.skip("needs a cluster: run scripts/test-cluster")
        self.world, self.lab = world, lab
        self.sockets = FOLDER / "stockade/workspaces-v1/cluster"
        self.relays = world.stack.enter_context(ExitStack())  # they outlast the workspaces, which need one to go
        self.connect()
        self.enter("test")

    def connect(self):
        self.relay = self.world.spawn([*self.lab.prefix, *python(RELAY, self.sockets)], self.relays)
        assert self.relay.stdout.readline()

    def disconnect(self):
        self.relay.kill()
        self.relay.wait()

    def admin(self, method, kind, rest="", body=None, namespaced=True):
        top = f"/apis/{GROUPS[kind]}/v1" if kind in GROUPS else "/api/v1"
        path = top + (f"/namespaces/{self.namespace}" if namespaced else "") + f"/{kind}{rest}"
        folder, connection = os.open(self.sockets, os.O_PATH), http.client.HTTPConnection("localhost")
        with socket.socket(socket.AF_UNIX) as sock:
            sock.connect(f"/proc/self/fd/{folder}/api")
            os.close(folder)
            context = ssl.create_default_context(cafile=FOLDER / "apiserver.crt")
            with context.wrap_socket(sock, server_hostname="localhost") as connection.sock:
                token = (FOLDER / "token").read_text().strip()
                headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
                connection.request(method, path, body and json.dumps(body), headers)
                answer = json.load(response := connection.getresponse())
        assert response.status < 300, answer
        return answer

    def create(self, kind, name, namespaced=True, labels=None, **fields):
        return self.admin("POST", kind, "", {"metadata": {"name": name, "labels": labels}, **fields}, namespaced)

    def every(self, kind):
        return self.admin("GET", kind)["items"]

    def pod(self):
        (found,) = self.admin("GET", "pods", "?labelSelector=app.kubernetes.io/component=workspace")["items"]
        return found

    def enter(self, prefix):
        """A new namespace, which admits only Pods without privileges."""
        self.namespace = f"{prefix}-{uuid.uuid4().hex[:8]}"
        self.create("namespaces", self.namespace, False, {"pod-security.kubernetes.io/enforce": "restricted"})
        self.admin("POST", "roles", "", yaml.safe_load(ROLE.read_text()))
        self.create("serviceaccounts", "user")
        subjects = [{"kind": "ServiceAccount", "name": "user", "namespace": self.namespace}]
        self.create("rolebindings", "user", roleRef={"kind": "Role", "name": "stockade"}, subjects=subjects)
        eventually(lambda: len(self.every("serviceaccounts")) == 2)
        self.sign_in()

    def sign_in(self, expired=False):
        token = self.admin("POST", "serviceaccounts", "/user/token", {"spec": {"expirationSeconds": 7200}})
        token = token["status"]["token"]
        if expired:  # the same token, signed a day earlier
            head, body, _ = token.split(".")
            claims = json.loads(base64.urlsafe_b64decode(body + "=="))
            claims |= {key: claims[key] - 86400 for key in ("iat", "nbf", "exp")}
            signed = head.encode() + b"." + base64.urlsafe_b64encode(json.dumps(claims).encode()).rstrip(b"=")
            key = serialization.load_pem_private_key((FOLDER / "accounts.key").read_bytes(), None)
            signature = key.sign(signed, padding.PKCS1v15(), hashes.SHA256())
            token = (signed + b"." + base64.urlsafe_b64encode(signature).rstrip(b"=")).decode()
        authority = {"certificate-authority": str(FOLDER / "apiserver.crt")}
        write_kubeconfig(
            self.world.home, "https://localhost:6443", {"token": token}, namespace=self.namespace, **authority
        )
