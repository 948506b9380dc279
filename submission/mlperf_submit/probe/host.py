"""The host's fields of the system description, from procfs, sysfs and psutil."""

import platform
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import psutil

_SECTOR_BYTES = 512  # sysfs counts in these, whatever the device's own size


def describe_host(root: Path = Path("/")) -> dict[str, str]:
    fields = {
        "number_of_nodes": "1",
        "host_memory_capacity": f"{psutil.virtual_memory().total / 2**30:.0f} GB",
        "operating_system": _operating_system(root),
        **_processors(root),
        **_storage(root),
        **_network(root),
    }
    return {name: value for name, value in fields.items() if value}


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _tally(kinds: Iterable[str]) -> str:
    return ", ".join(f"{count}x {kind}" for kind, count in sorted(Counter(kinds).items()))


def _operating_system(root: Path) -> str:
    found = re.search(r'^PRETTY_NAME="?([^"\n]+)', _read(root / "etc/os-release"), re.MULTILINE)
    return f"{found[1]}, Linux {platform.release()}" if found else ""


def _processors(root: Path) -> dict[str, str]:
    cpus = root / "sys/devices/system/cpu"
    threads = [
        (_read(topology / "physical_package_id"), _read(topology / "thread_siblings_list"))
        for topology in cpus.glob("cpu[0-9]*/topology")
    ]
    sockets = len({socket for socket, _ in threads})
    model = re.search(r"^model name\s*: (.+)", _read(root / "proc/cpuinfo"), re.MULTILINE)
    kilohertz = _read(cpus / "cpu0/cpufreq/cpuinfo_max_freq")
    caches = (
        f"L{_read(cache / 'level')} {_read(cache / 'type').lower()}: {size}"
        for cache in sorted(cpus.glob("cpu0/cache/index*"))
        if (size := _read(cache / "size"))
    )
    return {
        "host_processor_model_name": model[1].strip() if model else "",
        "host_processors_per_node": str(sockets or ""),
        "host_processor_core_count": str(len(set(threads)) // sockets) if sockets else "",
        "host_processor_frequency": kilohertz and f"up to {int(kilohertz) // 1000} MHz",
        "host_processor_caches": ", ".join(caches),
    }


def _storage(root: Path) -> dict[str, str]:
    # Only real drives have a `device`: this leaves out loop, RAID and device-mapper entries.
    drives = [link.parent for link in root.glob("sys/block/*/device")]
    sizes = {
        drive: int(_read(drive / "size") or 0) * _SECTOR_BYTES
        for drive in drives
        if "1" not in (_read(drive / "removable"), _read(drive / "hidden"))
    }
    return {
        "host_storage_capacity": f"{sum(sizes.values()) / 1e9:.0f} GB" if sizes else "",
        "host_storage_type": _tally(_drive_kind(drive) for drive in sizes),
    }


def _drive_kind(drive: Path) -> str:
    if drive.name.startswith("nvme"):
        return "NVMe SSD"
    if drive.name.startswith(("vd", "xvd")):  # these claim to rotate, whatever lies beneath
        return "virtual disk"
    return "HDD" if _read(drive / "queue/rotational") == "1" else "SSD"


def _network(root: Path) -> dict[str, str]:
    ports = [link.parent for link in root.glob("sys/class/net/*/device")]
    # The ports of one card differ only in the function that ends their PCI address.
    cards = {(port / "device").resolve().name.partition(".")[0] for port in ports}
    return {
        "host_networking": _tally(map(_port_kind, ports)),
        "host_network_card_count": str(len(cards) or ""),
    }


def _port_kind(port: Path) -> str:
    kind = {"1": "Ethernet", "32": "InfiniBand"}.get(_read(port / "type"), "network")
    kind = "Wi-Fi" if (port / "wireless").is_dir() else kind
    megabits = _read(port / "speed")
    speed = f"{int(megabits) / 1000:g} Gb/s " if megabits.isdigit() else ""
    driver = port / "device/driver"
    return f"{speed}{kind} port" + (f" ({driver.resolve().name})" if driver.exists() else "")
