"""The system description: what is detected, under what the user declared."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mlperf_check import layout, schemas
from mlperf_submit.config import System
from mlperf_submit.probe import nvml
from mlperf_submit.probe.host import describe_host
from mlperf_submit.runs import Devices


@dataclass(frozen=True)
class Hardware:
    fields: Mapping[str, str] = field(default_factory=dict)
    drivers: Mapping[str, str] = field(default_factory=dict)

    def identity(self) -> object:
        """The parts that bear on a result. A new disk or kernel is no reason to run again."""
        prefixes = ("accelerator", "host_processor")
        return {k: v for k, v in self.fields.items() if k.startswith(prefixes)}, self.drivers


def probe_hardware(devices: Devices | None) -> Hardware:
    """Describes this machine, so it is only for servers that run on it."""
    host = describe_host()
    if devices is None:
        return Hardware(host)
    fields = host | {"accelerators_per_node": str(len(devices.ids))}
    if not devices.ids:
        absent = [name for name in schemas.fields("system") if name.startswith("accelerator_")]
        return Hardware(fields | dict.fromkeys(absent, "N/A"))
    if len(devices.ids) == 1:
        fields["accelerator_interconnect"] = "N/A"
    gpus, drivers = nvml.describe(devices.ids) if devices.vendor == "nvidia" else ({}, {})
    return Hardware(fields | gpus, drivers)


def describe(system: System, hardware: Hardware, software: Mapping[str, str]) -> dict[str, str]:
    """`software` is the engine's, with the framework first. It is empty until the engine is up."""
    stack = [f"{name} {version}" for name, version in {**software, **hardware.drivers}.items()]
    description = {
        **dict.fromkeys(schemas.fields("system"), ""),
        "submitter": system.submitter,
        "division": system.division,
        "status": system.status,
        "system_type": system.type,
        "system_name": system.id,
        **hardware.fields,
        "framework": stack[0] if software else "",
        "other_software_stack": ", ".join(stack),
        **system.declared,
    }
    if system.is_rehearsal:
        mark = f"{layout.REHEARSAL_MARK}: not a result, and not for submission."
        description["sw_notes"] = f"{mark} {description['sw_notes']}".strip()
    return description
