"""The probe as it runs in a serving pod, under that image's Python."""

import msgspec

from mlperf_submit.probe.amd import take_inventory as amd_gpus
from mlperf_submit.probe.gpu import Inventory
from mlperf_submit.probe.host import describe_host, notes
from mlperf_submit.probe.nvidia import take_inventory as nvidia_gpus
from mlperf_submit.probe.sysfs import ROOT

# A pod has its own of these, which say nothing of its node's.
_THE_PODS_OWN = ("operating_system", "host_networking", "host_network_card_count")


def report(vendor: str) -> dict[str, object]:
    host = {name: value for name, value in describe_host(ROOT).items() if name not in _THE_PODS_OWN}
    inventory = {"nvidia": nvidia_gpus, "amd": amd_gpus}.get(vendor, Inventory)()
    return {"host": host, "notes": list(notes(ROOT)), "inventory": msgspec.to_builtins(inventory)}
