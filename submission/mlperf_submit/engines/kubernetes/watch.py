"""Watches the pods during the runs. One that restarts or is replaced is no longer what started."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from mlperf_submit.engines.kubernetes import troubles
from mlperf_submit.engines.kubernetes.census import server_of
from mlperf_submit.engines.kubernetes.client import Cluster
from mlperf_submit.engines.kubernetes.manifests.base import Manifest, Stack
from mlperf_submit.engines.kubernetes.rollout import live_pods
from mlperf_submit.errors import NotReady
from mlperf_submit.processes import Supervised

_LOOK_EVERY_SECONDS = 3
_KEPT_LINES = "2000"


class Pods(Supervised):
    def __init__(self, cluster: Cluster, stack: Stack, log: Path) -> None:
        self.log, self._cluster, self._stack = log, cluster, stack
        self.servers, helpers = live_pods(cluster, stack)
        self._first = [*self.servers, *helpers]
        self._looked = time.monotonic()
        self._ending = ""
        log.touch()

    def ending(self, wait: float = 0) -> str | None:
        """Only with a `wait` is it sure to look now, and to fail if it cannot."""
        if not self._ending and (wait or time.monotonic() - self._looked > _LOOK_EVERY_SECONDS):
            try:
                servers, helpers = live_pods(self._cluster, self._stack)
            except NotReady:  # the API server may falter while the servers go on
                if wait:
                    raise
                return None
            finally:
                self._looked = time.monotonic()
            if change := next(_changes(self._first, [*servers, *helpers]), None):
                self._ending, pod, container = change
                self.save_logs()
                self._append(pod, container, previous="true")
        return self._ending or None

    def save_logs(self) -> None:
        """They go with the pods."""
        if not self.log.stat().st_size:
            for pod in self.servers:
                self._append(pod["metadata"]["name"], server_of(pod)["name"])

    def _append(self, pod: str, container: str, **query: str) -> None:
        text = container and self._cluster.log(pod, container, tailLines=_KEPT_LINES, **query)
        if text:
            with self.log.open("a", encoding="utf-8") as file:
                file.writelines(f"{pod}: {line}\n" for line in text.splitlines())


def _changes(before: Sequence[Manifest], now: Sequence[Manifest]) -> Iterator[tuple[str, str, str]]:
    """Each in words that follow "The server", with the pod and any container that restarted."""
    later = {pod["metadata"]["uid"]: pod for pod in now}
    for pod in before:
        name = pod["metadata"]["name"]
        if not (same := later.pop(pod["metadata"]["uid"], None)):
            yield f"lost pod {name}", name, ""
            continue
        counts = {status["name"]: status["restartCount"] for status in troubles.statuses(pod)}
        for status in troubles.statuses(same):
            ended = status.get("state", {}).get("terminated")
            if status["restartCount"] != counts.get(status["name"]):
                how = troubles.ending_of(ended or status.get("lastState", {}).get("terminated", {}))
                yield f"restarted in pod {name}, where {status['name']} {how}", name, status["name"]
    for name in (pod["metadata"]["name"] for pod in later.values()):
        yield f"gained pod {name}", name, ""
