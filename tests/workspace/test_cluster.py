"""What only Kubernetes has, on a real cluster. Run by scripts/test-cluster."""

import json
import shlex

import pytest
from guests import eventually, slow
from support import ok, refused, write

from stockade.workspace import daemon

pytestmark = [slow, pytest.mark.cluster, pytest.mark.long]
VERSION = "client.authentication.k8s.io/v1"
DIAL = "timeout 10 bash -c ': > /dev/tcp/{}/7000'"


def neighbour(cluster):
    """The address of a Pod that listens, in a namespace of its own with no policy."""
    ours = cluster.namespace
    cluster.create("namespaces", f"{ours}-other", False)
    cluster.namespace = f"{ours}-other"
    eventually(lambda: cluster.every("serviceaccounts"))
    container = {"name": "c", "image": "localhost/guest:test", "command": shlex.split("python3 -m http.server 7000")}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 0, "automountServiceAccountToken": False}
    cluster.create("pods", "neighbour", spec=spec)
    address = eventually(lambda: cluster.every("pods")[0]["status"].get("podIP"))
    cluster.world.stack.callback(
        cluster.admin, "DELETE", "namespaces", f"/{cluster.namespace}/pods/neighbour", None, False
    )
    cluster.namespace = ours
    return address


def nothing_runs_and_the_volume_stays(guests):
    eventually(lambda: not guests.cluster.every("pods"))
    assert len(guests.cluster.every("persistentvolumeclaims")) == 1
    assert [each["state"] for each in guests.json("list")] == ["stopped"]


def test_a_cluster_that_ignores_the_policy_is_refused_and_one_that_heeds_it_holds(cluster, guests):
    dial = DIAL.format(neighbour(cluster))
    enforcing = cluster.namespace
    cluster.enter("open")
    refused(done := guests("start"), "does not enforce NetworkPolicy", "--best-effort", "volume is kept")
    assert "copying" not in done.stderr
    nothing_runs_and_the_volume_stays(guests)
    output = guests.start("--best-effort")
    assert "not enforced" in output and "not enforced" in ok(guests("status"))
    eventually(lambda: not guests.attempt(dial).returncode)
    ok(guests("destroy", "project"))

    cluster.namespace = enforcing
    cluster.sign_in()
    cluster.create("runtimeclasses", enforcing, False, handler="runc")
    output = guests.start("--runtime-class", enforcing)
    assert "not enforced" not in output and f"the RuntimeClass {enforcing} is no VM" in output
    assert guests.attempt(dial).returncode == 124
    assert len(cluster.every("networkpolicies")) == 1, "the check's openings are gone"
    facts = guests.sh("""grep -E 'CapEff|CapBnd|NoNewPrivs|Seccomp:' /proc/self/status | cut -f2
        cat /sys/fs/cgroup/{memory,cpu}.max; ls /run/secrets /var/run/secrets || touch /usr/new || echo none""")
    assert facts.split() == ["0" * 16, "0" * 16, "1", "2", str(1 << 30), "100000", "100000", "none"]

    uid = cluster.pod()["metadata"]["uid"]
    guests.attempt("pkill python; pkill -9 python")
    assert guests.sh("cat first") == "first\n" and cluster.pod()["metadata"]["uid"] == uid

    ok(guests("stop"))
    opening = {"podSelector": {}, "policyTypes": ["Egress"], "egress": [{"ports": [{"port": 53, "protocol": "UDP"}]}]}
    cluster.create("networkpolicies", "dns-for-all", spec=opening)
    refused(guests("start"), "dns-for-all also selects the Pod")


def test_a_pod_that_cannot_be_scheduled_or_pulled(cluster, guests):
    refused(guests("start", "--memory", "900000", "--schedule-timeout", "1"), "no node")
    # Until then, the scheduler blames the volume.
    eventually(lambda: cluster.every("persistentvolumeclaims")[0]["status"]["phase"] == "Bound")
    refused(guests("start", "--memory", "900000", "--schedule-timeout", "30"), "no node", "Insufficient memory", "kept")
    nothing_runs_and_the_volume_stays(guests)
    image = "localhost:1/none:1"
    refused(guests("start", "--memory", "1024", "--image", image), f"cannot pull {image}", "refused", "volume is kept")
    nothing_runs_and_the_volume_stays(guests)
    refused(guests("start", "--runtime-class", "none"), 'RuntimeClass "none" not found')
    refused(guests("start", "--namespace", "other"), "keeps its namespace", "--fresh")
    refused(guests("start", "--fresh", "--namespace", "default"), "forbidden", "deploy/role.yaml")
    refused(guests("start", "--fresh", "--storage-class", "none", "--schedule-timeout", "30"), '"none" not found')
    refused(guests("start", "--storage-class", "other"), '"other" not found')


def test_a_lost_connection_an_expired_token_and_a_lost_volume(cluster, guests, world):
    guests.start()
    job = guests.sh("commit unsynced; setsid sleep 777 < /dev/null > /dev/null 2>&1 & echo $!").strip()
    running = guests.spawn("exec", "--", "sh", "-c", "echo begun; sleep 777")
    assert running.stdout.readline() == "begun\n"
    cluster.disconnect()
    assert running.wait() == 125 and "connection to project was lost" in running.stderr.read()
    for command in ("status",), ("sync",):
        refused(guests(*command), "cannot be reached (Connection refused)", "volume is kept")
    assert guests.json("list")[0]["state"] == "unknown"

    cluster.sign_in(expired=True)
    cluster.connect()
    refused(guests.attempt("true"), "may have expired", "Sign in", "volume is kept")
    cluster.sign_in()
    assert guests.sh(f"kill -0 {job}; cat unsynced") == "unsynced\n"

    cluster.sign_in(expired=True)
    refused(guests("stop"), "may have expired", "gateway is closed")
    assert not daemon.is_locked(f"{guests.folder}/supervisor.pid")
    refused(guests("destroy", "project", "--force"), "may have expired", "gone for good")
    cluster.sign_in()
    config = world.home / ".kube/config"
    config.write_text(config.read_text().replace("localhost:", "127.0.0.1:"))
    refused(guests("destroy", "project", "--force"), "now leads to https://127.0.0.1")
    cluster.sign_in()
    guests.start()
    guests.sh(f"kill -0 {job}")

    guests.attempt("head -c 2G /dev/zero | tail -c 2G")
    eventually(lambda: guests.json("list")[0]["state"] == "crashed")
    done = guests("sync")
    assert "ran out of memory" in done.stderr and "1 commit from the workspace" in ok(done)

    ok(guests("stop"))
    cluster.admin(
        "DELETE", "persistentvolumeclaims", f"/{cluster.every('persistentvolumeclaims')[0]['metadata']['name']}"
    )
    refused(guests("start"), "has gone", "--force")


def test_credentials_in_a_variable_are_renewed(cluster, guests, world, monkeypatch):
    def token(**options):
        cluster.sign_in(**options)
        return json.loads(config.read_text())["users"][0]["user"]["token"]

    config, file = world.home / ".kube/config", world.outside / "old"
    old, new, expired = token(), token(), token(expired=True)
    answer = json.dumps({"apiVersion": VERSION, "kind": "ExecCredential", "status": {"token": "%s"}})
    plugin = {"apiVersion": VERSION, "command": "sh", "args": ["-c", f"printf '{answer}' $(cat $TOKEN_FILE)"]}
    config.write_text(config.read_text().replace(json.dumps({"token": expired}), json.dumps({"exec": plugin})))
    monkeypatch.setenv("TOKEN_FILE", str(write(file, old)))
    guests.start()
    write(file, expired), cluster.disconnect()
    eventually(lambda: "cannot be reached" in ok(guests("logs")))  # after which the token is asked for again
    cluster.connect()
    eventually(lambda: "may have expired" in ok(guests("logs")))
    monkeypatch.setenv("TOKEN_FILE", str(write(world.outside / "new", new)))
    assert guests.sh("cat first") == "first\n"


def test_two_users_of_a_namespace_see_only_their_own(cluster, guests, world, monkeypatch):
    failing = "start", "--memory", "900000", "--schedule-timeout", "1"
    refused(guests(*failing), "no node")
    with monkeypatch.context() as other:
        other.setenv("XDG_STATE_HOME", str(world.outside))
        assert guests.json("list") == []
        refused(guests(*failing), "no node")
        assert len(cluster.every("persistentvolumeclaims")) == 2
        ok(guests("destroy", "project"))
    eventually(lambda: len(cluster.every("persistentvolumeclaims")) == 1)
    assert [each["name"] for each in guests.json("list")] == ["project"]
