"""Waiting for a Pod to run, and saying why it does not."""

import time

from stockade.util.debug import suppress
from stockade.util.errors import StockadeError
from stockade.workspace import programs
from stockade.workspace.backends import Say
from stockade.workspace.backends.kubernetes.cluster import Cluster, Refused
from stockade.workspace.backends.kubernetes.manifests import Object

_PULLING = 1200  # seconds, from when it has a node
_RETRYING = 45  # seconds of failing pulls, in which a kubelet tries three times
_NO_IMAGE, _NOT_PULLED = ("InvalidImageName", "ErrImageNeverPull"), ("ErrImagePull", "ImagePullBackOff")
_NO_CONTAINER = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")


def _states(pod: Object, state: str) -> list[Object]:
    rows = (*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ()))
    return [row["state"][state] for row in rows if state in row.get("state", ())]


def ending(pod: Object) -> str:
    """Say why a Pod has ended."""
    for each in pod["status"], *(state for state in _states(pod, "terminated") if state.get("exitCode")):
        if each.get("reason") == "OOMKilled":
            return "it ran out of memory, which --memory can raise"
        if words := each.get("message") or each.get("reason"):
            return programs.last_lines(words.encode(), 1)
    return "it was shut down"


def _warning(cluster: Cluster, *uids: str) -> str:
    """Find the last warning among the events of the first object that has any."""
    with suppress(Refused):  # a role without events only makes the message poorer
        for uid in uids:
            events = cluster.every("Event", field_selector=f"involvedObject.uid={uid},type=Warning")
            if events := [each for each in events if not each.get("message", "").startswith("Error: ")]:
                return str(max(events, key=lambda each: each.get("lastTimestamp") or "").get("message", ""))
    return ""


def _failure(cluster: Cluster, pod: Object, retried: bool) -> str | None:
    if pod["status"].get("phase") in ("Failed", "Succeeded"):
        return f"the Pod ended at once: {ending(pod)}. It needs Stockade's image, and a volume that honours fsGroup"
    for state in _states(pod, "waiting"):
        if state.get("reason") in _NO_IMAGE or (retried and state.get("reason") in _NOT_PULLED):
            image, cause = pod["spec"]["containers"][0]["image"], _warning(cluster, pod["metadata"]["uid"])
            remedy = "Push the archive of `image build --oci` there, or start with another --image or a --pull-secret"
            return f"the cluster cannot pull {image}: {cause or state.get('message')}. {remedy}"
        if state.get("reason") in _NO_CONTAINER:
            return f"the Pod cannot start: {state.get('message')}. Check --image and --runtime-class"
    return None


def until_running(cluster: Cluster, name: str, volume: str, timeout: int, say: Say) -> Object:
    """Wait for the Pod. `volume` is its claim's uid, and `timeout` the seconds that it may go without a node."""
    begun = pulling = time.monotonic()
    reported = ""
    while (pod := cluster.get("Pod", name)) and pod["status"].get("phase") != "Running":
        if not any(state.get("reason") in _NOT_PULLED for state in _states(pod, "waiting")):
            pulling = time.monotonic()
        if failure := _failure(cluster, pod, time.monotonic() - pulling > _RETRYING):
            raise StockadeError(failure)
        waited, uid = time.monotonic() - begun, pod["metadata"]["uid"]
        if not pod["spec"].get("nodeName"):
            causes = (each.get("message") for each in pod["status"].get("conditions", ()))
            cause = next(filter(None, causes), "no scheduler has taken it").partition(" preemption:")[0].rstrip(".")
            if waited > timeout:
                if words := _warning(cluster, volume):
                    cause += f"; {words}"
                remedy = (
                    "Try less --memory or another --storage-class; or a longer --schedule-timeout, if nodes get added"
                )
                raise StockadeError(f"the Pod found no node in {timeout} s: {cause}. {remedy}")
            step = f"waiting for a node: {cause}"
        else:
            if waited > timeout + _PULLING:
                cause = _warning(cluster, uid, volume) or "the cluster gives no reason"
                raise StockadeError(f"the Pod did not start on {pod['spec']['nodeName']}: {cause}. Try again")
            cause = _warning(cluster, uid) if waited > 10 else ""
            step = f"waiting for {pod['spec']['nodeName']}: {cause or 'it may be pulling the image'}"
        if waited > 10 and step != reported:
            say(step)
            reported = step
        time.sleep(0.5 if waited < 10 else 2)
    if not pod:
        raise StockadeError("the Pod was deleted while it started. Try again")
    return pod
