"""Checking that a new Pod is cut off, before anything of the project's or an agent's runs in it.

An API server takes a NetworkPolicy even if nothing enforces it. So the Pod dials a listener of ours twice: while a
second policy allows that, which shows that the probe can connect, and then with the denial alone.
"""

from collections.abc import Callable
from typing import Any

from stockade.util.debug import suppress
from stockade.util.errors import EnforcementError, StockadeError
from stockade.workspace.backends.kubernetes import manifests
from stockade.workspace.backends.kubernetes.cluster import Cluster
from stockade.workspace.backends.kubernetes.manifests import Object
from stockade.workspace.store import Spec

_SETTLING = "30"  # seconds for a change of policy to take effect
Dial = Callable[..., dict[str, Any]]  # a Pod's name, and the arguments of `dial` in guest/pod.py


def _selects(selector: Object, labels: dict[str, str]) -> bool:
    def holds(key: str, operator: str, values: list[str] | None = None) -> bool:
        listed = labels.get(key) in (values or ())
        return {"In": listed, "NotIn": not listed, "DoesNotExist": key not in labels}.get(operator, key in labels)

    matches = selector.get("matchLabels", {}).items() <= labels.items()
    return bool(matches) and all(holds(**each) for each in selector.get("matchExpressions", ()))


def other_policies(policies: list[Object], pod: Object) -> list[str]:
    """Name the policies that open ours. They add up, and may lead to a place that no probe tries."""
    return [
        f"the NetworkPolicy {each['metadata']['name']} also selects the Pod, and lets traffic {way}"
        for each in policies
        if _selects(each["spec"].get("podSelector", {}), pod["metadata"]["labels"])
        for kind, way in (("Egress", "out"), ("Ingress", "in"))
        if kind in each["spec"]["policyTypes"] and each["spec"].get(kind.lower())
    ]


def additions(asked: Object, pod: Object) -> list[str]:
    """Name what admission webhooks added: proxies, which have a way out of their own, and cloud credentials."""
    return [
        f"the cluster added the {noun} {each['name']} to the Pod"
        for key, noun in (("containers", "container"), ("initContainers", "container"), ("volumes", "volume"))
        for each in pod["spec"].get(key, ())
        if each["name"] not in [ours["name"] for ours in asked["spec"][key]]
    ]


def _wall(spec: Spec, same_node: bool, same_kernel: bool) -> list[str]:
    wall, advice = "so the wall is a container's", "Choose one that starts virtual machines with --runtime-class"
    if not (runtime := spec.kubernetes["runtime_class"]) and (same_kernel or not same_node):
        return [f"there is no VM RuntimeClass, {wall}: the Pod shares its node's kernel. {advice}"]
    if same_kernel:
        return [f"the RuntimeClass {runtime} is no VM, {wall}: its Pods share one kernel. {advice}"]
    return [] if same_node else [f"whether the RuntimeClass {runtime} gives a Pod its own kernel could not be checked"]


def tidy(cluster: Cluster, spec: Spec, wait: bool) -> None:
    for policy in manifests.openings(spec):
        cluster.delete(policy)
    cluster.delete(manifests.listener(spec), wait)


def _probe(
    cluster: Cluster, spec: Spec, pod: Object, launch: Callable[[Object], Object], dial: Dial
) -> tuple[str | None, list[str]]:
    out, into = manifests.openings(spec)
    cluster.create(out)
    cluster.create(into)
    listener, ours = launch(manifests.listener(spec)), pod["metadata"]["name"]
    addresses = [each["ip"] for each in listener["status"].get("podIPs", ())]
    control = dial(ours, "open", _SETTLING, *addresses)
    cluster.delete(out)
    denied = control["held"] and dial(ours, "closed", _SETTLING, *addresses)["held"]
    itself = dial(listener["metadata"]["name"], "open", "5", "127.0.0.1")
    notes = _wall(spec, pod["spec"]["nodeName"] == listener["spec"]["nodeName"], control["kernel"] == itself["kernel"])
    if not (control["held"] and itself["held"]):
        return "the NetworkPolicy could not be checked: our listener did not answer even while that was allowed", notes
    return None if denied else "the cluster does not enforce NetworkPolicy: the Pod reached our listener", notes


def check(cluster: Cluster, spec: Spec, pod: Object, launch: Callable[[Object], Object], dial: Dial) -> list[str]:
    """Refuse a gap, unless for best effort, and return what the user should know of the wall."""
    try:
        gap, notes = _probe(cluster, spec, pod, launch, dial)
    except StockadeError as error:
        gap, notes = f"the NetworkPolicy could not be checked with a second Pod: {error}", _wall(spec, False, False)
        if not spec.best_effort:
            raise EnforcementError(gap) from error
    finally:
        with suppress(StockadeError):  # an opening that stays is found below
            tidy(cluster, spec, wait=False)
    gaps = [*filter(None, [gap]), *other_policies(cluster.every("NetworkPolicy"), pod)]
    gaps += additions(manifests.pod(spec), pod)
    if gaps and not spec.best_effort:
        remedy = "Use a namespace of its own, with a network plugin such as Calico or Cilium; or add --best-effort"
        raise EnforcementError(f"the guest could get around the gateway: {'; '.join(gaps)}. {remedy}")
    return [*(f"not enforced, by --best-effort: {gap}" for gap in gaps), *notes]
