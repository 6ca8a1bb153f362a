"""The Kubernetes backend where no cluster is needed. test_cluster.py and test_backends.py have a real one."""

import json
import os
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from clusters import write_kubeconfig
from support import git, ok, refused, write

from stockade.workspace.backends.kubernetes import isolation

START = "workspace", "start", "--backend", "kubernetes", "--image", "example.com/guest:1"


@pytest.fixture
def project(world):
    git("init"), git("commit", "--allow-empty", "-m", "first")
    yield world
    assert ok(world.cli("workspace", "list", "--json")) == "[]\n", "a refusal makes no workspace"


def answering(world, status, body):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status), self.end_headers(), self.wfile.write(body.encode())

    server = world.stack.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    world.stack.callback(server.shutdown)
    write_kubeconfig(world.home, f"http://127.0.0.1:{server.server_port}", {"token": "fake"}, namespace="mine")


@pytest.mark.parametrize(
    ("status", "body", "words"),
    [
        (401, "{}", "may have expired"),
        (403, json.dumps({"message": 'User "a" cannot list \x1b[2J'}), "deploy/role.yaml"),
        (500, json.dumps({"message": "a webhook is down"}), "failed to list a NetworkPolicy in mine: a webhook"),
        (502, "<html>", "cannot be reached"),
        (200, "<html>", "no Kubernetes"),
    ],
)
def test_an_answer_becomes_a_sentence(project, status, body, words):
    answering(project, status, body)
    refused(done := project.cli(*START), words)
    assert "\x1b" not in done.stderr


def test_a_bad_kubeconfig_is_named(project, monkeypatch):
    refused(project.cli(*START), "no kubeconfig", "KUBECONFIG")
    write(project.home / ".kube/config", "users:\n  token: fake-token\n bad: [")
    refused(done := project.cli(*START), ".kube/config cannot be used")
    assert "fake-token" not in done.stderr

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = f"http://127.0.0.1:{closed.getsockname()[1]}"
        config = write_kubeconfig(project.home, server, {"token": "fake"}, namespace="mine")
        refused(project.cli(*START), "cannot be reached (Connection refused)")
        refused(project.cli(*START, "--context", "other"), "other", "get-contexts")
        other = write(project.outside / "second", config.read_text().replace('"test"', '"second"'))
        refused(project.cli(*START, env=os.environ | {"KUBECONFIG": f"{other}:{config}"}), "cluster second cannot")
        write_kubeconfig(project.home, server, {}, namespace="mine", **{"proxy-url": server.replace("http", "socks5")})
        refused(project.cli(*START), "SOCKS")
        write_kubeconfig(project.home, server, {"token": "fake", "as": "limited"}, namespace="mine")
        refused(project.cli(*START), "impersonates")
        token, empty = write(project.outside / "token", "fake\n"), write(project.outside / "empty")
        write_kubeconfig(project.home, server, {"tokenFile": str(token)}, namespace="mine")
        env = {
            "KUBECONFIG": f"{empty}:{config}",
            "ALL_PROXY": server.replace("http", "socks5"),
            "NO_PROXY": "127.0.0.1",
        }
        refused(project.cli(*START, env=os.environ | env), "cannot be reached (Connection refused)")
        plugin = {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "sh",
            "args": ["-c", "echo log in >&2; exit 1"],
        }
        write_kubeconfig(project.home, server, {"exec": plugin}, namespace="mine")
        refused(done := project.cli(*START), "gave no credentials", "log in")
        assert len(done.stderr.splitlines()) == 1

    monkeypatch.setenv("KUBECONFIG", str(config.rename(project.project / "kubeconfig")))
    refused(project.cli(*START), "is in the project")


def test_options_that_do_not_fit(project):
    refused(project.cli(*START[:4]), "image build --oci")
    refused(project.cli(*START, "--share", project.outside), "--share is for the qemu backend")
    refused(project.cli(*START, "--namespace", "a/../b"), "--namespace")
    refused(project.cli(*START[:2], "--namespace", "a"), "--namespace is for --backend kubernetes")
    write(project.home / ".config/stockade/workspace.toml", '[kubernetes]\nstorageClass = "a"')
    refused(project.cli(*START), "kubernetes.storageClass", "'storage_class'")
    write(project.home / ".config/stockade/workspace.toml")
    project.launcher = [sys.executable, "-c", "import sys; sys.modules['kubernetes'] = None; import stockade.__main__"]
    refused(project.cli(*START), "[kubernetes]")


@pytest.mark.parametrize(
    ("selector", "selects"),
    [
        ({}, True),
        ({"matchLabels": {"app": "ours"}}, True),
        ({"matchLabels": {"app": "ours", "tier": "web"}}, False),
        ({"matchExpressions": [{"key": "app", "operator": "In", "values": ["a", "ours"]}]}, True),
        ({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["ours"]}]}, False),
        ({"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["web"]}]}, True),
        ({"matchExpressions": [{"key": "tier", "operator": "Exists"}]}, False),
        ({"matchExpressions": [{"key": "tier", "operator": "DoesNotExist"}]}, True),
    ],
    ids=str,
)
def test_another_policy_that_opens_ours_is_a_gap(selector, selects):
    def gaps(**rules):
        policy = {"metadata": {"name": "theirs"}, "spec": {"podSelector": selector, "policyTypes": ["Egress"], **rules}}
        return isolation.other_policies([policy], {"metadata": {"labels": {"app": "ours"}}})

    assert bool(gaps(egress=[{}])) == selects
    assert gaps() == gaps(ingress=[{}]) == []


def test_what_a_webhook_adds_is_a_gap():
    asked = {"spec": {"containers": [{"name": "guest"}], "initContainers": [], "volumes": [{"name": "disk"}]}}
    admitted = {"spec": asked["spec"] | {"initContainers": [{"name": "mesh"}], "volumes": [{"name": "token"}]}}
    assert isolation.additions(asked, asked) == []
    assert [gap.split()[5] for gap in isolation.additions(asked, admitted)] == ["mesh", "token"]
