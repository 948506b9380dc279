"""Which GPUs the engine will use: that is the count to publish, not how many the host has."""

import math
import os
from pathlib import Path

from mlperf_submit.config import System
from mlperf_submit.probe import nvml
from mlperf_submit.runs import Devices, Vendor

_KFD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
_VISIBLE = {"nvidia": "CUDA_VISIBLE_DEVICES", "amd": "HIP_VISIBLE_DEVICES"}
_PARALLELISM = ("tensor-parallel-size", "pipeline-parallel-size", "data-parallel-size")


def choose_devices(system: System) -> Devices | None:
    """None if that cannot be known: a server that we did not start uses which GPUs it likes."""
    chosen, ours = system.engine.gpus, system.engine.kind != "endpoint"
    if chosen == ():
        return Devices()
    vendor, present = _installed()
    if not ours and chosen is None:
        return None if vendor else Devices()

    def refuse(message: str, fix: str) -> Exception:
        return system.document.error(("engine", "gpus"), message, fix)

    if chosen and max(chosen) >= present:
        message = f"GPU {max(chosen)} is asked for, and this machine has {present} GPU(s)."
        raise refuse(message, "Correct engine.gpus, or try the file with --simulate.")
    if not vendor:
        return Devices()
    if not ours:
        return Devices(vendor, tuple(map(str, chosen or ())))

    sizes = {
        math.prod(scenario.vllm.get(flag, 1) for flag in _PARALLELISM)
        for benchmark in system.benchmarks
        for scenario in benchmark.scenarios
    }
    if len(sizes) > 1:
        raise refuse("The scenarios use different numbers of GPUs.", "Give each size a file.")
    needed = sizes.pop()
    visible = os.environ.get(_VISIBLE[vendor], ",".join(map(str, range(present))))
    ids = list(map(str, chosen)) if chosen else visible.replace(",", " ").split()[:needed]
    if len(ids) != needed:
        message = f"vLLM's parallel sizes use {needed} GPU(s), and it is given {len(ids)}."
        raise refuse(message, f"Make engine.gpus (or {_VISIBLE[vendor]}) and the sizes agree.")
    return Devices(vendor, tuple(ids))


def _installed() -> tuple[Vendor | None, int]:
    if count := nvml.count():
        return "nvidia", count
    # The kernel lists processors among ROCm's nodes too, with an id of 0.
    count = sum(path.read_text().strip() != "0" for path in _KFD_NODES.glob("*/gpu_id"))
    return ("amd", count) if count else (None, 0)
