"""Waits for a deployment to serve, and says why when it does not."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from mlperf_submit.engines.kubernetes import troubles
from mlperf_submit.engines.kubernetes.client import Cluster
from mlperf_submit.engines.kubernetes.manifests.base import Manifest, Stack, title
from mlperf_submit.engines.kubernetes.troubles import Trouble
from mlperf_submit.errors import NotReady
from mlperf_submit.progress import Step

_GRACE_SECONDS = 120  # for what can pass by itself, as when another pod gives its GPUs back
_SHOWN = 6
_MUST_HOLD = {
    "Gateway": ("Programmed",),
    "HTTPRoute": ("Accepted", "ResolvedRefs"),
    "InferenceService": ("Ready",),
    "LLMInferenceService": ("Ready",),
}


@dataclass
class Patience:
    """Raises the trouble that will not pass, or whatever is known when the time is up."""

    cluster: Cluster
    name: str  # with which those of all the objects begin
    since: str
    seconds: float
    _started: float = field(default_factory=time.monotonic)
    _troubled: float | None = None

    def wait(self, pods: list[Manifest], lacking: str) -> None:
        now = time.monotonic()
        events = troubles.warnings(self.cluster, self.name, self.since)
        found: list[Trouble] = [
            *troubles.of_events(events, self.cluster.namespace),
            *troubles.of_pods(self.cluster, pods),
        ]
        self._troubled = (self._troubled or now) if found else None
        is_late = now - self._started > self.seconds
        is_lasting = now - (self._troubled or now) > _GRACE_SECONDS
        for trouble in found:
            if is_late or is_lasting or not trouble.may_pass:
                raise NotReady(trouble.message, trouble.fix)
        if is_late:
            told = list(dict.fromkeys(map(troubles.said, events)))[-_SHOWN:]
            lines = "".join(f"\n  | {line}" for line in told)
            raise NotReady(
                f"It was not ready in {self.seconds:g} s: {lacking}.{lines}",
                "If it was still loading, raise engine.start_seconds.",
            )
        time.sleep(min(3, 0.25 + (now - self._started) / 20))


def live_pods(cluster: Cluster, stack: Stack) -> tuple[list[Manifest], list[Manifest]]:
    """The servers and the helpers, without those that have ended or are about to."""

    def is_live(pod: Manifest) -> bool:
        has_ended = pod.get("status", {}).get("phase") in ("Failed", "Succeeded")
        return not has_ended and "deletionTimestamp" not in pod["metadata"]

    helpers = (pod for labels in stack.helpers for pod in cluster.find("Pod", labels))
    servers = cluster.find("Pod", stack.servers)
    return list(filter(is_live, servers)), list(filter(is_live, helpers))


def wait_until_ready(cluster: Cluster, stack: Stack, name: str, seconds: float, step: Step) -> str:
    """Returns the address inside the cluster, which is empty for pods that are attached to."""
    patience = None
    while True:
        found = [cluster.get(one["kind"], one["metadata"]["name"]) for one in stack.objects]
        if None in found:
            gone = title(stack.objects[found.index(None)])
            raise NotReady(f"{gone} was deleted while it started.", "Run the same command again.")
        objects = list(filter(None, found))
        (servers, helpers) = live_pods(cluster, stack)
        fronts = (one for one in objects if stack.front and title(one) == title(stack.front))
        address = next(map(_address, fronts), "")
        if not (lacking := next(_lacking(stack, objects, servers, helpers, address), None)):
            return address
        since = min((one["metadata"]["creationTimestamp"] for one in objects), default="")
        patience = patience or Patience(cluster, name, since, seconds)
        step.detail = lacking
        patience.wait([*servers, *helpers], lacking)


def _lacking(
    stack: Stack,
    objects: list[Manifest],
    servers: list[Manifest],
    helpers: list[Manifest],
    address: str,
) -> Iterator[str]:
    ready = sum(map(troubles.is_ready, servers))
    wanted = stack.count or len(servers)
    if not servers and stack.front and stack.front["kind"].endswith("InferenceService"):
        yield "; ".join(["KServe has made no pod", *_unmet(objects[-1])])
    if (ready, len(servers)) != (wanted, wanted) or not wanted:
        yield f"{ready} of {wanted} server pod(s) are ready"
    for pod in (pod for pod in helpers if not troubles.is_ready(pod)):
        yield f"{title(pod)} is not ready"
    for found in objects:
        yield from _unmet(found)
    if stack.front and not address:
        yield f"{title(stack.front)} has no address"


def _unmet(found: Manifest) -> Iterator[str]:
    status = found.get("status", {})
    if found["kind"] == "Deployment" and not status.get("readyReplicas"):
        yield f"{title(found)} has no pod that is ready"
    holders = status.get("parents", [status])
    conditions = {c["type"]: c for holder in holders for c in holder.get("conditions", [])}
    for name in _MUST_HOLD.get(found["kind"], ()):
        if (condition := conditions.get(name, {})).get("status") != "True":
            why = condition.get("message") or condition.get("reason") or "no controller has said"
            yield f"{title(found)} is not {name} ({why})"


def _address(front: Manifest) -> str:
    spec = front["spec"]
    status = front.get("status", {})
    if front["kind"] == "Service":
        return _url(spec["clusterIP"], spec["ports"][0]["port"])
    addresses = status.get("addresses", [])
    if front["kind"] == "Gateway":
        return _url(addresses[0]["value"], spec["listeners"][0]["port"]) if addresses else ""
    urls = [one.get("url") for one in (status.get("address", {}), *addresses, status)]
    # KServe also lists addresses that need a header, with no path, and ones outside the cluster.
    ranked = sorted(filter(None, urls), key=lambda u: (not urlsplit(u).path[1:], ".svc" not in u))
    return str(ranked[0]).rstrip("/") if ranked else ""


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
