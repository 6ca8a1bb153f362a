"""Stands in for the two plugins that a bare cluster lacks: one makes local volumes, the other enforces NetworkPolicy.

It enforces with nftables, knows only `matchLabels`, and leaves alone each namespace whose name starts with "open".
"""

import http.client
import json
import os
import ssl
import subprocess
import time
import traceback
from pathlib import Path

server = http.client.HTTPSConnection("localhost", 6443, context=ssl.create_default_context(cafile="apiserver.crt"))
HEADERS = {"Authorization": f"Bearer {Path('token').read_text().strip()}", "Content-Type": "application/json"}


def api(path, body=None):
    server.request("POST" if body else "GET", path, body and json.dumps(body), HEADERS)
    return json.load(server.getresponse()).get("items")


def provide(claim):
    if claim["spec"].get("storageClassName") or os.path.exists(
        path := f"/var/lib/docker/volumes/{claim['metadata']['uid']}"
    ):
        return
    os.makedirs(path)  # root's, so only the Pod's fsGroup makes it writable
    node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    spec = {
        "local": {"path": path},
        "capacity": claim["spec"]["resources"]["requests"],
        "accessModes": claim["spec"]["accessModes"],
        "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name")},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [node]}},
    }
    api("/api/v1/persistentvolumes", {"metadata": {"name": claim["metadata"]["uid"]}, "spec": spec})


def addresses(pods, namespace, selector):
    wanted = selector.get("matchLabels", {}).items()
    ours = (each for each in pods if each["metadata"]["namespace"] == namespace and each["status"].get("podIP"))
    return [each["status"]["podIP"] for each in ours if wanted <= each["metadata"].get("labels", {}).items()]


def chain(kind, peers, near, far, pods, policies):
    allowed, denied = [], []
    for policy in policies:
        namespace, spec = policy["metadata"]["namespace"], policy["spec"]
        if kind in spec["policyTypes"] and not namespace.startswith("open"):
            for own in addresses(pods, namespace, spec["podSelector"]):
                denied.append(f"ip {near} {own} drop")
                for peer in (peer for rule in spec.get(kind.lower(), ()) for peer in rule.get(peers, ())):
                    others = addresses(pods, namespace, peer["podSelector"]) if "podSelector" in peer else ()
                    allowed += [f"ip {near} {own} ip {far} {other} accept" for other in others]
    rules = "type filter hook forward priority 0", "ct state established accept", *allowed, *denied
    return f"chain {kind} {{\n" + "\n".join(rules) + "\n}\n"


def step(last):
    for claim in api("/api/v1/persistentvolumeclaims"):
        provide(claim)
    found = api("/api/v1/pods"), api("/apis/networking.k8s.io/v1/networkpolicies")
    chains = chain("Egress", "to", "saddr", "daddr", *found) + chain("Ingress", "from", "daddr", "saddr", *found)
    if chains != last:
        subprocess.run(
            ["nft", "-f", "-"], input=f"flush ruleset\ntable ip policies {{\n{chains}}}\n".encode(), check=True
        )
    return chains


rules = None
while True:
    try:
        rules = step(rules)
    except Exception:
        traceback.print_exc()
        server.close()
    time.sleep(2)
