"""Which GPUs the engine will use: that is the count to publish, not how many the host has."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from mlperf_submit.config import System
from mlperf_submit.config.vllm_flags import gpus_for
from mlperf_submit.errors import BadInput
from mlperf_submit.probe import sysfs
from mlperf_submit.probe.gpu import Gpu
from mlperf_submit.probe.inventory import take_inventory
from mlperf_submit.runs import Devices, Vendor

# Each variable picks from what the one before it left.
_VISIBLE = {
    "nvidia": ("CUDA_VISIBLE_DEVICES",),
    "amd": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"),
}


@dataclass(frozen=True)
class Choice:
    """With no GPU in it, the engine runs on the CPU."""

    vendor: Vendor | None = None
    gpus: tuple[Gpu, ...] = ()
    drivers: dict[str, str] = field(default_factory=dict)

    @property
    def devices(self) -> Devices:
        by_uuid = self.vendor == "nvidia"  # a MIG slice has no index of its own
        ids = (gpu.handle if gpu.slice and by_uuid else str(gpu.index) for gpu in self.gpus)
        handles = tuple(gpu.handle for gpu in self.gpus)
        return Devices(self.vendor, tuple(ids), handles, tuple(map(_numa_node, self.gpus)))


def _numa_node(gpu: Gpu) -> int | None:
    """A machine with one node, or a guest that is not told, says -1."""
    node = sysfs.read(sysfs.ROOT / f"sys/bus/pci/devices/{gpu.address}/numa_node")
    return int(node) if node.isdecimal() else None


def choose_gpus(system: System) -> Choice | None:
    """None if that cannot be known: a server that we did not start uses which GPUs it likes."""
    listed, ours = system.engine.gpus, system.engine.starts_servers
    if listed == ():
        return Choice()
    vendor, inventory = take_inventory()
    if not ours and listed is None:
        return None if vendor else Choice()

    def refuse(message: str, fix: str) -> BadInput:
        return system.document.error(("engine", "gpus"), message, fix)

    numbered = _numbered(inventory.gpus)
    if listed and max(listed) >= len(numbered):
        message = f"GPU {max(listed)} is asked for, and this machine has {len(numbered)} GPU(s)."
        raise refuse(message, "Correct engine.gpus, or try the file with --simulate.")
    if not vendor:
        return Choice()
    gpus = [numbered[index] for index in listed or ()]
    if ours:
        sizes = {
            gpus_for(scenario.vllm)
            for benchmark in system.benchmarks
            for scenario in benchmark.scenarios
        }
        if len(sizes) > 1:
            raise refuse("The scenarios use different numbers of GPUs.", "Give each size a file.")
        needed = sizes.pop() * system.engine.replicas
        gpus = gpus or _visible(vendor, inventory.gpus)[:needed]
        if len(gpus) != needed:
            message = (
                f"The replicas and parallel sizes use {needed} GPU(s), and are given {len(gpus)}."
            )
            fix = f"Make engine.gpus (or {_VISIBLE[vendor][-1]}) and the sizes agree."
            raise refuse(message, fix)
    return Choice(vendor, tuple(gpus), inventory.software)


def _numbered(gpus: Sequence[Gpu]) -> list[Gpu]:
    """The index of a GPU under MIG stands for its first slice, as it does for CUDA."""
    first = {gpu.index: gpu for gpu in reversed(gpus)}
    return [first[index] for index in sorted(first)]


def _visible(vendor: Vendor, gpus: Sequence[Gpu]) -> list[Gpu]:
    pool = _numbered(gpus)
    for variable in _VISIBLE[vendor]:
        if variable in os.environ:
            names = os.environ[variable].replace(",", " ").split()
            pool = [_named(name, pool, gpus, variable) for name in names]
    return pool


def _named(name: str, pool: Sequence[Gpu], gpus: Sequence[Gpu], variable: str) -> Gpu:
    if name.isdecimal() and int(name) < len(pool):
        return pool[int(name)]
    if found := [gpu for gpu in gpus if gpu.handle.startswith(name)]:  # CUDA takes a UUID's start
        return found[0]
    message = f"{variable} names {name}, which is not a GPU of this machine."
    raise BadInput(message, "Correct it, or list the GPUs in engine.gpus.")
