"""What the serving pods hold, from the API server and from our probe, which is run in each."""

import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from mlperf_submit.engines.kubernetes import troubles
from mlperf_submit.engines.kubernetes.client import Cluster, Refused
from mlperf_submit.engines.kubernetes.manifests.base import Manifest
from mlperf_submit.engines.kubernetes.manifests.pods import GPU_RESOURCES
from mlperf_submit.errors import NotReady
from mlperf_submit.progress import Progress
from mlperf_submit.runs import ServingPod, Vendor

_PROBE = ("facts", "sysfs", "host", "gpu", "nvidia", "amd")
_MODULES = (*(f"mlperf_submit.probe.{m}" for m in _PROBE), "mlperf_submit.engines.software")
# The image has none of our code and its disk may be read-only, so the modules come by standard
# input and stay in memory. They need only psutil and msgspec, as vLLM does.
_LOADER = """\
import json, sys, types
for name, source in json.loads(sys.stdin.readline()):
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name, "exec"), vars(module))
software = sys.modules["mlperf_submit.engines.software"].installed_here()
report = json.dumps({"software": software, **module.report(sys.argv[1])})
print(f"\\0{report}\\0", flush=True)
"""
_GPU_LABELS = ("nvidia.com/", "amd.com/", "beta.amd.com/")
_NODE_INFO = ("osImage", "kernelVersion", "containerRuntimeVersion")


def take_census(
    cluster: Cluster,
    pods: Sequence[Manifest],
    version_of: Callable[[Manifest], str],
    progress: Progress,
) -> tuple[ServingPod, ...]:
    names = sorted({pod["spec"]["nodeName"] for pod in pods})
    nodes = {name: _readable(cluster, "Node", name) for name in names}
    if not all(nodes.values()):
        progress.note("warning: nodes may not be read, so the probe alone describes them.")
    platform = {"Kubernetes": cluster.version()}
    if version := _readable(cluster, "ClusterVersion", "version").get("status", {}).get("desired"):
        platform = {"OpenShift": version["version"], **platform}

    def count(pod: Manifest) -> ServingPod:
        name = pod["metadata"]["name"]
        node = pod["spec"]["nodeName"]
        server = server_of(pod)
        vendor, gpus = _gpus(server)
        try:
            command = ["python3", "-c", _LOADER, vendor or ""]
            output = cluster.execute(name, server["name"], command, _sources())
            probed = json.loads(output.split(b"\0")[1])  # libraries print banners around it
        except (NotReady, ValueError, IndexError) as error:
            progress.note(f"warning: only its node's labels describe pod {name}. {error}")
            probed = {}
        labels = nodes[node].get("metadata", {}).get("labels", {})
        info = nodes[node].get("status", {}).get("nodeInfo", {})
        return ServingPod(
            name=name,
            node=node,
            version=version_of(pod),
            images=images_of(pod),
            vendor=vendor,
            gpus=gpus,
            node_labels={key: labels[key] for key in labels if key.startswith(_GPU_LABELS)},
            node_info={key: info[key] for key in _NODE_INFO if info.get(key)},
            platform=platform,
            probed=probed,
        )

    with ThreadPoolExecutor(8) as pool:
        return tuple(pool.map(count, pods))


def server_of(pod: Manifest) -> Manifest:
    """The container with vLLM, among any sidecars."""
    containers: list[Manifest] = pod["spec"]["containers"]
    return max(containers, key=lambda one: (_gpus(one)[1], "vllm" in json.dumps(one).lower()))


def images_of(pod: Manifest) -> tuple[str, ...]:
    """A tag can move, so it is followed by the digest that the node has for it."""
    pulled = {status["name"]: status.get("imageID", "") for status in troubles.statuses(pod)}
    images = []
    for one in (*pod["spec"]["containers"], *pod["spec"].get("initContainers", [])):
        _, at, digest = pulled.get(one["name"], "").rpartition("@")
        images.append(one["image"] if "@" in one["image"] or not at else f"{one['image']}@{digest}")
    return tuple(images)


def _gpus(container: Manifest) -> tuple[Vendor | None, int]:
    for name, amount in container.get("resources", {}).get("limits", {}).items():
        for vendor, usual in GPU_RESOURCES.items():
            # Slices go by other names under the same maker, such as nvidia.com/mig-3g.40gb.
            if name.partition("/")[0] == usual.partition("/")[0] and amount.isdecimal():
                return vendor, int(amount)
    return None, 0


def _readable(cluster: Cluster, kind: str, name: str) -> Manifest:
    try:
        return cluster.get(kind, name) or {}
    except Refused as error:
        if error.status != 403:
            raise
        return {}


@cache
def _sources() -> bytes:
    """Each module comes after those that it imports."""
    names = ("pynvml", *_MODULES, "mlperf_submit.probe.in_pod")
    files = {name: Path(str(spec.origin)) for name in names if (spec := find_spec(name))}
    return (
        json.dumps([(name, file.read_text("utf-8")) for name, file in files.items()]).encode()
        + b"\n"
    )
