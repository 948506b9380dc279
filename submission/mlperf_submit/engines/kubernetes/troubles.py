"""Why pods do not come up, from their states and from the namespace's events."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mlperf_submit.engines.kubernetes.client import Cluster
from mlperf_submit.engines.kubernetes.manifests.base import Manifest

_PULL = "Check the image's name and digest. A private one needs cluster.pull_secrets."
_CRASH = "Mend the cause that the log gives, often a flag under vllm:, and run again."
_WAITING = {
    "ImagePullBackOff": ("cannot pull its image", _PULL),
    "InvalidImageName": ("cannot pull its image", _PULL),
    "CreateContainerConfigError": ("cannot be set up", "Create the Secret or key that it names."),
}
_LAST_LINES = "20"


@dataclass(frozen=True)
class Trouble:
    message: str
    fix: str
    may_pass: bool = False


def statuses(pod: Manifest) -> list[Manifest]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]


def is_ready(pod: Manifest) -> bool:
    conditions = pod.get("status", {}).get("conditions", [])
    return any((c["type"], c["status"]) == ("Ready", "True") for c in conditions)


def of_pods(cluster: Cluster, pods: Sequence[Manifest]) -> Iterator[Trouble]:
    for pod in (pod for pod in pods if not is_ready(pod)):
        name = pod["metadata"]["name"]
        for status in statuses(pod):
            waiting = status.get("state", {}).get("waiting", {})
            if known := _WAITING.get(waiting.get("reason")):
                message = f"Pod {name} {known[0]}: {waiting.get('message', waiting['reason'])}"
                yield Trouble(message, known[1], may_pass=waiting["reason"] == "ImagePullBackOff")
            elif waiting.get("reason") == "CrashLoopBackOff":
                yield _crash(cluster, name, status)
        for condition in pod.get("status", {}).get("conditions", []):
            if condition.get("reason") == "Unschedulable":
                yield _unschedulable(name, condition.get("message", ""))


def _crash(cluster: Cluster, pod: str, status: Manifest) -> Trouble:
    ended = status.get("lastState", {}).get("terminated", {})
    log = cluster.log(pod, status["name"], previous="true", tailLines=_LAST_LINES)
    lines = "".join(f"\n  | {line}" for line in log.splitlines())
    message = f"Pod {pod} is in a crash loop: {status['name']} {ending_of(ended)}.{lines}"
    is_memory = ended.get("reason") == "OOMKilled"
    return Trouble(message, "Raise memory under cluster.resources." if is_memory else _CRASH)


def ending_of(terminated: Manifest) -> str:
    if terminated.get("reason") == "OOMKilled":
        return "ran out of memory"
    return f"exited with status {terminated.get('exitCode', 'unknown')}"


def _unschedulable(pod: str, why: str) -> Trouble:
    if re.search(r"Insufficient \S+/gpu", why):
        what = "finds no node with enough free GPUs"
        fix = "Free some, or lower the replicas. Check cluster.gpu and the GPU operator."
    elif "persistentvolumeclaim" in why.lower():
        what, fix = "cannot have its volume", "Create the claim, or correct its name."
    else:
        what, fix = "fits on no node", "Check the node_selector, the resources and the taints."
    return Trouble(f"Pod {pod} {what}: {why}", fix, may_pass=True)


def warnings(cluster: Cluster, prefix: str, since: str) -> list[Manifest]:
    """The events about objects whose names begin with `prefix`, oldest first."""

    def when(event: Manifest) -> str:
        stamp = event.get("lastTimestamp") or event["metadata"]["creationTimestamp"]
        return str(stamp)

    events = cluster.find("Event", fieldSelector="type=Warning")
    ours = (e for e in events if e["involvedObject"].get("name", "").startswith(prefix))
    return sorted((event for event in ours if when(event) >= since), key=when)


def said(event: Manifest) -> str:
    about = event["involvedObject"]
    return f"{about['kind']} {about['name']}: {event.get('message', event.get('reason'))}"


def of_events(events: Sequence[Manifest], namespace: str) -> Iterator[Trouble]:
    """A pod that is forbidden is never made, so only its controller's events tell of it."""
    for event in events:
        if event.get("reason") == "FailedCreate" and (fix := _grant(said(event), namespace)):
            yield Trouble(f"A pod is forbidden. {said(event)}", fix)


def _grant(message: str, namespace: str) -> str | None:
    if "security context constraint" in message:
        constraint = "hostmount-anyuid" if "hostPath" in message else "anyuid"
        return (
            "Check that cluster.openshift is true. If it is, an administrator must run: oc adm "
            f"policy add-scc-to-group {constraint} system:serviceaccounts:{namespace}"
        )
    if "violates PodSecurity" in message:
        return (
            "Use a claim in place of a host_path, or have an administrator run: kubectl label "
            f"--overwrite namespace {namespace} pod-security.kubernetes.io/enforce=privileged"
        )
    if "quota" in message:
        return "Have the namespace's quota raised, or change the resources."
    return None
