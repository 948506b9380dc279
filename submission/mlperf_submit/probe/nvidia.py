"""NVIDIA GPUs, through NVML: `python -m mlperf_submit.probe.nvidia`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import pynvml
from msgspec.structs import replace

from mlperf_submit.probe.gpu import Gpu, Inventory, Reading, main

T = TypeVar("T")

_NVLINK_VERSIONS = dict(enumerate(("1.0", "2.0", "2.2", "3.0", "3.1", "4.0", "5.0", "6.0"), 1))
_THROTTLES = {0x4: "power cap", 0x8: "hardware", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
_NO_SUCH_LINK = (pynvml.NVMLError_NotSupported, pynvml.NVMLError_InvalidArgument)


def take_inventory() -> Inventory:
    try:
        pynvml.nvmlInit()
        devices = list(map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())))
        boards = {_ask(_address, device): pynvml.nvmlDeviceGetUUID(device) for device in devices}
        gpus = tuple(
            part
            for index, device in enumerate(devices)
            for part in _parts(device, _gpu(index, device, boards))
        )
    except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded) as error:
        return Inventory(absent=str(error))
    except pynvml.NVMLError as error:
        return Inventory(broken=str(error))
    cuda = _ask(pynvml.nvmlSystemGetCudaDriverVersion_v2)
    # This is the driver's ceiling. The toolkit in use is the engine's to tell.
    ceiling = f" (up to CUDA {cuda // 1000}.{cuda % 1000 // 10})" if cuda else ""
    driver = _ask(pynvml.nvmlSystemGetDriverVersion)
    return Inventory(gpus, {"NVIDIA driver": driver + ceiling} if driver else {})


def _ask(query: Callable[..., T], *arguments: object) -> T | None:
    try:
        return query(*arguments)
    except pynvml.NVMLError_GpuIsLost:
        raise
    except pynvml.NVMLError:
        return None


def _gpu(index: int, device: Any, boards: Mapping[str | None, str]) -> Gpu:
    uuid = pynvml.nvmlDeviceGetUUID(device)
    memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, device)
    milliwatts = _ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, device)
    ecc = _ask(pynvml.nvmlDeviceGetCurrentEccMode, device)
    mig = _ask(pynvml.nvmlDeviceGetMigMode, device)
    links = _ask(_active_links, device)
    kinds = [_ask(pynvml.nvmlDeviceGetNvLinkRemoteDeviceType, device, n) for n in links or ()]
    ends = {_ask(_remote_address, device, n) for n in links or ()}
    return Gpu(
        index=index,
        handle=uuid,
        board=uuid,
        address=(_ask(_address, device) or "")[-12:].lower() or None,
        name=_ask(pynvml.nvmlDeviceGetName, device),
        memory_bytes=memory.total if memory else None,
        host_link=_ask(_host_link, device),
        link=None if links is None else _nvlink(device, links),
        switched=pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH in kinds,
        peers=tuple(board for address, board in boards.items() if address and address in ends),
        megahertz=_ask(pynvml.nvmlDeviceGetMaxClockInfo, device, pynvml.NVML_CLOCK_SM),
        memory_megahertz=_ask(pynvml.nvmlDeviceGetMaxClockInfo, device, pynvml.NVML_CLOCK_MEM),
        watts=milliwatts and milliwatts // 1000,
        ecc=None if ecc is None else bool(ecc),
        mode=mig and ("MIG on" if mig[0] else "MIG off"),
    )


def _parts(device: Any, gpu: Gpu) -> Iterator[Gpu]:
    """With MIG on, CUDA is given a slice and never the whole GPU."""
    most = _ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, device) if gpu.mode == "MIG on" else 0
    slots = (_ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, device, n) for n in range(most or 0))
    if not (parts := [part for part in slots if part is not None]):
        yield gpu
    for part in parts:
        profile = (_ask(pynvml.nvmlDeviceGetName, part) or "").partition("MIG")[2]
        yield replace(gpu, handle=pynvml.nvmlDeviceGetUUID(part), slice=f"MIG{profile}")


def _address(device: Any) -> str:
    return str(pynvml.nvmlDeviceGetPciInfo(device).busId)


def _remote_address(device: Any, link: int) -> str:
    return str(pynvml.nvmlDeviceGetNvLinkRemotePciInfo(device, link).busId)


def _host_link(device: Any) -> str:
    chip_to_chip = _ask(pynvml.nvmlDeviceGetC2cModeInfoV, device)
    if chip_to_chip and chip_to_chip.isC2cEnabled:
        return "NVLink-C2C"
    # Not the current generation, which drops while the GPU is idle.
    generation = pynvml.nvmlDeviceGetMaxPcieLinkGeneration(device)
    return f"PCIe Gen{generation} x{pynvml.nvmlDeviceGetMaxPcieLinkWidth(device)}"


def _active_links(device: Any) -> list[int]:
    def is_active(link: int) -> bool:
        try:
            return bool(pynvml.nvmlDeviceGetNvLinkState(device, link))
        except _NO_SUCH_LINK:
            return False

    return list(filter(is_active, range(pynvml.NVML_NVLINK_MAX_LINKS)))


def _nvlink(device: Any, links: list[int]) -> str:
    if not links:
        return ""
    version = _ask(pynvml.nvmlDeviceGetNvLinkVersion, device, links[0]) or 0
    return f"{len(links)}x NVLink {_NVLINK_VERSIONS.get(version, '')}".rstrip()


@cache
def _watched(uuid: str) -> Any:
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByUUID(uuid)


def read(handles: Sequence[str]) -> Iterator[Reading]:
    for uuid in handles:
        device = _watched(uuid)
        use = _ask(pynvml.nvmlDeviceGetUtilizationRates, device)
        milliwatts = _ask(pynvml.nvmlDeviceGetPowerUsage, device)
        clock = _ask(pynvml.nvmlDeviceGetClockInfo, device, pynvml.NVML_CLOCK_SM)
        reasons = _ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, device) or 0
        causes = dict.fromkeys(name for bit, name in _THROTTLES.items() if reasons & bit)
        watts = milliwatts and milliwatts / 1000
        yield Reading(uuid, use.gpu if use else None, watts, clock, " and ".join(causes))


if __name__ == "__main__":
    main(take_inventory, read)
