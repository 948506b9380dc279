import os
import shutil
import threading
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest

from tests.support.cluster.kubelet import Kubelet
from tests.support.cluster.operators import Operators
from tests.support.cluster.plane import PROGRAMS, Plane, control_plane, definitions_in
from tests.support.project import Project
from tests.support.servers import serving, wait_for

DIGEST = "@sha256:" + "a" * 64
NVIDIA, AMD = "nvidia.com/gpu", "amd.com/gpu"
MI300X = {f"{AMD}.device-id": "74a1", f"{AMD}.vram": "192G", f"{AMD}.driver-version": "6.12.12"}
NODES = {
    "h200-a": ({"pool": "h200", "room": "a"}, NVIDIA, 2, "H200"),
    "h200-b": ({"pool": "h200", "room": "b"}, NVIDIA, 2, "H200"),
    "l40s": ({"pool": "l40s", "room": "a"}, NVIDIA, 2, "L40S"),
    "mi300x": (MI300X, AMD, 8),
}
_NAMES = (f"test-{number}" for number in count())


@pytest.fixture(scope="session")
def machinery(tmp_path_factory, gpu_doubles):
    programs = Path(os.environ.get("MLPERF_SUBMIT_TEST_KUBERNETES", "/nowhere"))
    if not (all((programs / name).exists() for name in PROGRAMS) and shutil.which("bwrap")):
        is_needed = os.environ.get("CI") and os.uname().machine == "x86_64"
        why = "needs bubblewrap, and Kubernetes' programs in MLPERF_SUBMIT_TEST_KUBERNETES"
        (pytest.fail if is_needed else pytest.skip)(why)
    with control_plane(programs, tmp_path_factory.mktemp("plane")) as plane:
        kubelet, ended = Kubelet(plane, gpu_doubles), threading.Event()
        operators, lock = Operators(plane, kubelet), threading.Lock()

        def reconcile():
            while not ended.wait(0.2):
                with lock:
                    kubelet.sync()
                    operators.sync()

        with serving(kubelet.app, kubelet.tls) as url:
            for name, (labels, *gpus) in NODES.items():
                kubelet.add_node(name, int(url.rpartition(":")[2]), labels, *gpus)
            thread = threading.Thread(target=reconcile)
            thread.start()
            yield plane, kubelet, operators, lock
            ended.set()
            thread.join()


@pytest.fixture(scope="session")
def crds(machinery, outside_data):
    machinery[0].install(*definitions_in(outside_data / "crds"))


@dataclass
class Site:
    """A namespace under the restricted Pod Security Standard, and a project that uses it."""

    project: Project
    plane: Plane
    kubelet: Kubelet
    namespace: str
    settings: dict  # engine.cluster

    def path(self, plural, version="v1"):
        return (
            f"/{'apis' if '/' in version else 'api'}/{version}/namespaces/{self.namespace}/{plural}"
        )

    def names(self, plural, version="v1"):
        return [found["metadata"]["name"] for found in self.plane.items(self.path(plural, version))]

    def claim(self, name, folder):
        volume, size = f"{self.namespace}-{name}", {"storage": "1Gi"}
        folder.mkdir(exist_ok=True)
        modes = {"accessModes": ["ReadWriteMany"]}
        spec = {"capacity": size, "hostPath": {"path": str(folder)}, **modes}
        self.plane.call(
            "POST", "/api/v1/persistentvolumes", {"metadata": {"name": volume}, "spec": spec}
        )
        spec = {"volumeName": volume, "resources": {"requests": size}, **modes}
        path = self.path("persistentvolumeclaims")
        self.plane.call("POST", path, {"metadata": {"name": name}, "spec": spec})
        wait_for(lambda: self.plane.call("GET", f"{path}/{name}")["status"]["phase"] == "Bound")

    def deploy(self, *arguments):
        return self.project.run("deploy", self.project.save(), *arguments)


@pytest.fixture
def settings(project):
    """engine.cluster of a project on Kubernetes, which needs no cluster yet."""
    volumes = {str(project.root / "inputs"): {"claim": "inputs"}}
    cluster = {"image": f"vllm{DIGEST}", "volumes": volumes, "node_selector": {"pool": "h200"}}
    project.engine |= {"kind": "kubernetes", "cluster": cluster, "start_seconds": 90}
    return cluster


@pytest.fixture
def site(machinery, project, settings, monkeypatch):
    plane, kubelet, operators, lock = machinery
    site = Site(project, plane, kubelet, next(_NAMES), settings)
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    plane.call(
        "POST", "/api/v1/namespaces", {"metadata": {"name": site.namespace, "labels": labels}}
    )
    wait_for(lambda: site.names("serviceaccounts"))
    site.claim("inputs", project.root / "inputs")
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig(project.root / "login", site.namespace)))
    operators.namespace = site.namespace
    yield site
    kubelet.holds_servers = False
    for plural, version in (("jobs", "batch/v1"), ("deployments", "apps/v1"), ("pods", "v1")):
        plane.call("DELETE", f"{site.path(plural, version)}?propagationPolicy=Background")
    wait_for(lambda: not site.names("pods"))
    with lock:
        operators.close()
        operators.namespace = None
