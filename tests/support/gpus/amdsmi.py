"""A double of AMD's `amdsmi` module, with the names, keys and units of release 7.0.2.

TEST_GPUS lists the cards, such as "MI300X,MI300X". TEST_SMI_FAIL makes functions fail with a
status, such as "init=34". TEST_PARTITIONS cuts each card. Ids and memory sizes are from public
output, the rest from the data sheets.
"""

import os
from enum import IntEnum

_CARDS = {  # name, id, bytes, clock, memory clock, watts
    "MI300X": ("AMD Instinct MI300X", "0x74a1", 206141652992, 2100, 1300, 750),
    "MI355X": ("AMD Radeon Graphics", "0x75a3", 309220868096, 2400, 2000, 1400),
}
_INSTALLED = [_CARDS[key] for key in os.environ["TEST_GPUS"].split(",") if key in _CARDS]
_PARTS = int(os.environ.get("TEST_PARTITIONS", "1"))
_FAILING = dict(pair.split("=") for pair in os.environ.get("TEST_SMI_FAIL", "").split())

print("A line on standard output, as the real module prints on import.")
if "import" in _FAILING:
    raise AttributeError("libamd_smi.so: undefined symbol: amdsmi_get_gpu_enumeration_info")

AmdSmiClkType = IntEnum("AmdSmiClkType", {"GFX": 0, "MEM": 4})
AmdSmiMemoryType = IntEnum("AmdSmiMemoryType", {"VRAM": 0})
AmdSmiVramType = IntEnum("AmdSmiVramType", {"UNKNOWN": 0, "HBM": 1, "HBM3": 4, "GDDR6": 22})


class AmdSmiException(Exception):
    pass


class AmdSmiLibraryException(AmdSmiException):
    def __str__(self):
        return f"Error code:\n\t{self.args[0]} | AMDSMI_STATUS"

    def get_error_code(self):
        return self.args[0]


def _card(handle):
    return _INSTALLED[handle // _PARTS]


def _count():
    return len(_INSTALLED) * _PARTS


_ANSWERS = {
    "init": lambda: None,
    "get_processor_handles": lambda: list(range(_count())),
    "get_gpu_asic_info": lambda h: {
        "market_name": _card(h)[0],
        "device_id": _card(h)[1],
        "asic_serial": f"0x{h // _PARTS + 1:016X}",
        "oam_id": "N/A",
    },
    # HIP numbers them in another order.
    "get_gpu_enumeration_info": lambda h: {"hip_id": _count() - 1 - h, "drm_render": 128 + h},
    "get_gpu_memory_total": lambda h, _: _card(h)[2] // _PARTS,
    "get_gpu_vram_info": lambda h: {"vram_type": 4, "vram_size": _card(h)[2] >> 20},
    "get_gpu_cache_info": lambda _: {
        "cache": [
            {"cache_level": level, "cache_size": kilobytes}
            for level, kilobytes in ((1, 32), (2, 4096), (3, 262144))
        ]
    },
    "get_pcie_info": lambda _: {
        "pcie_static": {"max_pcie_width": 16, "pcie_interface_version": 5, "slot_type": "OAM"}
    },
    "topo_get_link_type": lambda a, b: {"hops": 1, "type": 2},
    "get_clock_info": lambda h, kind: {"clk": "N/A", "max_clk": _card(h)[4 if kind else 3]},
    "get_power_cap_info": lambda h: {"power_cap": _card(h)[5] * 10**6},
    "get_gpu_device_bdf": lambda h: f"0000:{h // _PARTS + 1:02x}:00.0",
    "get_gpu_metrics_info": lambda h: {
        "average_gfx_activity": 97,
        "current_socket_power": _card(h)[5] - 10,
        "current_gfxclk": _card(h)[3] - 300,
        "throttle_status": "N/A",
    },
    "get_gpu_ecc_enabled": lambda _: 0x40EF,
    "get_gpu_driver_info": lambda _: {"driver_name": "amdgpu", "driver_version": "6.14.14"},
    "get_rocm_version": lambda: (True, "7.0.2"),
    "get_gpu_compute_partition": lambda _: {1: "SPX", 2: "DPX", 8: "CPX"}[_PARTS],
    "get_gpu_memory_partition": lambda _: "NPS1",
}


def __getattr__(name):
    query = name.removeprefix("amdsmi_")
    if query not in _ANSWERS:
        raise AttributeError(name)

    def call(*arguments):
        if query in _FAILING:
            raise AmdSmiLibraryException(int(_FAILING[query]))
        return _ANSWERS[query](*arguments)

    return call
