"""The names, marketed sizes and memory types that published results give GPUs.

No driver reports these. NVML has no memory type, an L40S reports 45 GiB of its 48 GB, and AMD SMI
knows no HBM3e.
"""

from dataclasses import dataclass

from mlperf_submit.probe.gpu import Gpu


@dataclass(frozen=True)
class Model:
    name: str
    gigabytes: int
    memory: str
    host_link: str | None = None  # where the driver's figure misleads


# NVIDIA's by the name that NVML reports. AMD's by device id, since their names depend on libdrm.
_MODELS = {
    "NVIDIA A100-SXM4-80GB": Model("NVIDIA A100-SXM-80GB", 80, "HBM2e"),
    "NVIDIA A100 80GB PCIe": Model("NVIDIA A100-PCIe-80GB", 80, "HBM2e"),
    "NVIDIA H100 80GB HBM3": Model("NVIDIA H100-SXM-80GB", 80, "HBM3"),
    "NVIDIA H100 PCIe": Model("NVIDIA H100-PCIe-80GB", 80, "HBM2e"),
    "NVIDIA H100 NVL": Model("NVIDIA H100-NVL-94GB", 94, "HBM3"),
    "NVIDIA H200": Model("NVIDIA H200-SXM-141GB", 141, "HBM3e"),
    "NVIDIA H200 NVL": Model("NVIDIA H200-NVL-141GB", 141, "HBM3e"),
    "NVIDIA GH200 480GB": Model("NVIDIA GH200 Grace Hopper Superchip 96GB", 96, "HBM3"),
    "NVIDIA GH200 144G HBM3e": Model("NVIDIA GH200 Grace Hopper Superchip 144GB", 144, "HBM3e"),
    "NVIDIA B200": Model("NVIDIA B200-SXM-180GB", 180, "HBM3e"),
    "NVIDIA GB200": Model("NVIDIA GB200", 186, "HBM3e"),
    "NVIDIA B300 SXM6 AC": Model("NVIDIA B300-SXM-270GB", 270, "HBM3e"),
    "NVIDIA GB10": Model("NVIDIA GB10", 128, "LPDDR5x, shared with the host", "NVLink-C2C"),
    "NVIDIA L4": Model("NVIDIA L4", 24, "GDDR6"),
    "NVIDIA L40S": Model("NVIDIA L40S", 48, "GDDR6"),
    "0x74a1": Model("AMD Instinct MI300X 192GB HBM3", 192, "HBM3"),
    "0x74b5": Model("AMD Instinct MI300X 192GB HBM3", 192, "HBM3"),  # in a virtual machine
    "0x74a5": Model("AMD Instinct MI325X 256GB HBM3e", 256, "HBM3e"),
    "0x75a0": Model("AMD Instinct MI350X 288GB HBM3e", 288, "HBM3e"),
    "0x75a3": Model("AMD Instinct MI355X 288GB HBM3e", 288, "HBM3e"),
}


def look_up(gpu: Gpu) -> Model | None:
    """None also for a part that has a known name and another size."""
    model = _MODELS.get(gpu.device_id or gpu.name or "")
    if model and gpu.memory_bytes and not 0.9 < gpu.memory_bytes / 2**30 / model.gigabytes < 1.02:
        return None
    return model
