"""A cluster's hardware is known only while its pods run, so the store keeps what they told."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from mlperf_submit.campaign.planning.plan import Slot
from mlperf_submit.campaign.preparing import paperwork
from mlperf_submit.campaign.preparing.preflight import Preflight, without_ecc
from mlperf_submit.campaign.preparing.survey import CENSUS, Census
from mlperf_submit.campaign.running.causes import explain
from mlperf_submit.campaign.running.ledger import Ledger
from mlperf_submit.campaign.running.servers import Servers
from mlperf_submit.errors import NotReady
from mlperf_submit.files import write_record
from mlperf_submit.probe.cluster import describe_cluster
from mlperf_submit.probe.description import describe
from mlperf_submit.runs import Service


def take(ledger: Ledger, servers: Servers, to_make: Sequence[Slot]) -> Preflight:
    """Starts the first run's pods, and finishes the preflight with what only they can show."""
    if not to_make:
        return ledger.ready
    searched = (slot for slot in to_make if not ledger.rate(slot))  # whose probes come first
    first = next(searched, None) or ledger.in_order(to_make)[0]
    service = servers.ready_for(first, ledger.ready.inputs[first.benchmark.name])
    write_record(ledger.store.root / CENSUS, Census(service.pods))
    ready = _with_pods(ledger.ready, service)
    servers.on_start = partial(_require_same, ready)
    return ready


def _with_pods(ready: Preflight, service: Service) -> Preflight:
    system = ready.system
    hardware = describe_cluster(service.pods)
    blank = list(paperwork.undeclared_fields(system, describe(system, hardware, {})))
    ready.checklist.items.pop("system description", None)
    ready.checklist.add("system description", blank, as_warnings=system.is_rehearsal)
    ecc = without_ecc(system, hardware)
    ready.checklist.add("engine settings", ecc, as_warnings=system.is_rehearsal)
    others = (gap for gap in ready.gaps if not gap.message.startswith(paperwork.UNDECLARED))
    return replace(ready, hardware=hardware, gaps=[*blank, *others])


def _require_same(ready: Preflight, service: Service) -> None:
    """One description has to be true of every run."""
    before = ready.hardware.identity()
    now = describe_cluster(service.pods).identity()
    if before != now:
        raise NotReady(
            f"The new pods are on other hardware than the earlier ones: {explain(before, now)}.",
            "Keep them to one kind of node with cluster.node_selector.",
        )
