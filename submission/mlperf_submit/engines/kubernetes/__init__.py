"""The `kubernetes` engine: vLLM on a cluster, deployed from here or attached to."""

from typing import TYPE_CHECKING

from mlperf_submit.config import System
from mlperf_submit.progress import Progress
from mlperf_submit.runs import Devices

if TYPE_CHECKING:
    from mlperf_submit.engines.kubernetes.engine import KubernetesEngine


def set_up(system: System, devices: Devices, progress: Progress) -> "KubernetesEngine":
    # Imported late, since the client takes a second and the manifests do without it.
    from mlperf_submit.engines.kubernetes.engine import KubernetesEngine, connect

    return KubernetesEngine(system, connect(system), progress)


find = set_up
