"""Which GPUs this machine has. A GPU whose driver does not work is an error, never "no GPU"."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from mlperf_submit.errors import NotReady
from mlperf_submit.probe import sysfs
from mlperf_submit.probe.gpu import Gpu, Inventory
from mlperf_submit.runs import Vendor

_SECONDS = 120  # without persistence mode, NVML first wakes every GPU
_PCI_VENDORS: dict[Vendor, str] = {"nvidia": "0x10de", "amd": "0x1002"}
_PCI_CLASSES = ("0x0302", "0x0380", "0x1200")  # accelerators, and not display adapters
_TOOLS = {"nvidia": "nvidia-smi", "amd": "amd-smi"}


def take_inventory() -> tuple[Vendor | None, Inventory]:
    for vendor in _PCI_VENDORS:
        found = _ask(vendor)
        if found.absent and vendor == "amd":
            found = Inventory(tuple(_amd_from_the_kernel()), absent=found.absent)
        if found.gpus:
            return vendor, found
        if cause := found.broken or (found.absent and _sign_of_a_gpu(vendor, found.absent)):
            raise NotReady(
                f"The {vendor.upper()} driver does not work: {cause}.",
                f"Mend it until {_TOOLS[vendor]} works; after a driver update, reboot. To run on "
                "the CPU, set engine.gpus to [].",
            )
    return None, Inventory()


def _ask(vendor: Vendor) -> Inventory:
    command = [sys.executable, "-m", f"{__package__}.{vendor}"]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        return Inventory(broken=f"it gave no answer in {_SECONDS} s")
    if done.returncode:
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return Inventory(broken=f"asking it ended with status {done.returncode}. {last}".strip())
    return msgspec.json.decode(done.stdout, type=Inventory)


def _sign_of_a_gpu(vendor: Vendor, absent: str) -> str | None:
    if vendor == "nvidia" and (sysfs.ROOT / "dev/nvidiactl").exists():
        return f"/dev/nvidiactl is there, and NVML says: {absent}"
    for device in sorted(sysfs.ROOT.glob("sys/bus/pci/devices/*")):
        is_theirs = sysfs.read(device / "vendor") == _PCI_VENDORS[vendor]
        # With any other driver it is in use elsewhere: by a virtual machine, or by our host.
        is_unclaimed = (device / "driver").resolve().name in ("driver", "nouveau")
        if is_theirs and is_unclaimed and sysfs.read(device / "class").startswith(_PCI_CLASSES):
            return f"it is not loaded for the GPU at PCI address {device.name}"
    return None


def _amd_from_the_kernel() -> Iterator[Gpu]:
    """A host that runs ROCm only in containers has no AMD SMI. The kernel lists in HIP's order."""
    nodes = sysfs.ROOT.glob("sys/class/kfd/kfd/topology/nodes/*")
    listed = (_properties(node) for node in sorted(nodes, key=lambda node: int(node.name)))
    # Processors are nodes too, with no SIMD units.
    gpus = [node for node in listed if node.get("simd_count", "0") != "0"]
    for index, node in enumerate(gpus):
        yield Gpu(
            index=index,
            handle=f"/dev/dri/renderD{node['drm_render_minor']}",
            board=str(int(node.get("unique_id", 0)) or index),
            device_id=hex(int(node["device_id"])),
            megahertz=int(node.get("max_engine_clk_fcompute", 0)) or None,
        )


def _properties(node: Path) -> dict[str, str]:
    lines = sysfs.read(node / "properties").splitlines()
    return {name: value for name, _, value in (line.partition(" ") for line in lines)}
