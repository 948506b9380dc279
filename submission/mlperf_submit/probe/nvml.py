"""NVIDIA GPUs, through NVML."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pynvml

from mlperf_submit.errors import NotReady

_CONTROL_DEVICE = Path("/dev/nvidiactl")


@contextmanager
def _session() -> Iterator[None]:
    try:
        pynvml.nvmlInit()
        try:
            yield
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise NotReady(
            f"The NVIDIA driver does not work as needed: {error}.",
            "Check nvidia-smi and engine.gpus. To run on the CPU, set engine.gpus to [].",
        ) from error


def count() -> int:
    """No driver means no GPU. A driver that is there but broken is an error."""
    try:
        with _session():
            return int(pynvml.nvmlDeviceGetCount())
    except NotReady as error:
        absent = (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded)
        if isinstance(error.__cause__, absent) and not _CONTROL_DEVICE.exists():
            return 0
        raise


def describe(ids: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """The description's fields for these GPUs, and the driver's versions."""
    with _session():
        handles = [
            pynvml.nvmlDeviceGetHandleByIndex(int(name))
            if name.isdigit()
            else pynvml.nvmlDeviceGetHandleByUUID(name)
            for name in ids
        ]
        queries = {
            "accelerator_model_name": pynvml.nvmlDeviceGetName,
            "accelerator_memory_capacity": _memory,
            "accelerator_host_interconnect": _pcie,
        }
        fields = {name: _ask(query, handles) for name, query in queries.items()}
        return fields, {"NVIDIA driver": str(pynvml.nvmlSystemGetDriverVersion())}


def _ask(query: Callable[[Any], str], handles: Sequence[Any]) -> str:
    """An unsupported query costs one field."""
    try:
        return ", ".join(dict.fromkeys(map(query, handles)))
    except pynvml.NVMLError:
        return ""


def _memory(handle: Any) -> str:
    return f"{pynvml.nvmlDeviceGetMemoryInfo(handle).total // 2**20} MiB"


def _pcie(handle: Any) -> str:
    generation = pynvml.nvmlDeviceGetMaxPcieLinkGeneration(handle)
    return f"PCIe Gen{generation} x{pynvml.nvmlDeviceGetMaxPcieLinkWidth(handle)}"
