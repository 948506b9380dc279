"""Shares the GPUs out among the replicas, and finds each one's processors."""

from pathlib import Path

from mlperf_submit.config import EngineConfig
from mlperf_submit.errors import NotReady
from mlperf_submit.runs import Devices, Placement

NODES = Path("/sys/devices/system/node")


def place_replicas(config: EngineConfig, devices: Devices) -> list[Placement]:
    shares = [devices.share(part, config.replicas) for part in range(config.replicas)]
    if config.numa is False:
        return list(map(Placement, shares))
    if config.numa is True:
        return [_bound(share, set(share.numa_nodes) or {None}) for share in shares]
    return [_bound(share, {node}) for share, node in zip(shares, config.numa, strict=True)]


def _bound(devices: Devices, nodes: set[int | None]) -> Placement:
    fix = "List a node for each replica under engine.numa, or remove it."
    if None in nodes:
        raise NotReady("This machine does not say which NUMA node a replica's GPUs are on.", fix)
    known = sorted(node for node in nodes if node is not None)
    lists = []
    for node in known:
        path = NODES / f"node{node}/cpulist"
        if not (cpus := path.read_text().strip() if path.exists() else ""):
            raise NotReady(f"This machine has no processors on NUMA node {node}.", fix)
        lists.append(cpus)
    return Placement(devices, ",".join(lists), ",".join(map(str, known)))
