"""What can be detected of the machine that the servers run on."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mlperf_submit.probe import accelerators, host, sysfs
from mlperf_submit.probe.devices import Choice
from mlperf_submit.probe.facts import Fact, detected

_HOST_IDENTITY = (
    "host_processor_model_name",
    "host_processors_per_node",
    "host_processor_core_count",
)


@dataclass(frozen=True)
class Hardware:
    """Empty for servers on another machine."""

    facts: Mapping[str, Fact] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    choice: Choice = field(default_factory=Choice)
    software: Mapping[str, str] = field(default_factory=dict)  # of pods, which alone can tell it

    def identity(self) -> dict[str, str]:
        """The parts that bear on a result. A new disk or kernel is no reason to run again."""
        parts = {
            name: fact.value
            for name, fact in self.facts.items()
            if name.startswith("accelerator") or name in _HOST_IDENTITY
        }
        if self.software:  # a cluster's
            parts |= {name: self.software[name] for name in ("vLLM", "images")}
            parts["nodes"] = self.facts["number_of_nodes"].value
        settings = " ".join(accelerators.notes(self.choice.gpus))
        return parts | self.choice.drivers | ({"GPU settings": settings} if settings else {})


def probe_hardware(choice: Choice | None) -> Hardware:
    """Without a `choice`, the GPUs are left to be declared."""
    facts = detected(host.describe_host(sysfs.ROOT))
    notes = tuple(host.notes(sysfs.ROOT))
    if choice is None:
        return Hardware(facts, notes)
    facts |= accelerators.describe_accelerators(choice.gpus)
    return Hardware(facts, (*notes, *accelerators.notes(choice.gpus)), choice)
