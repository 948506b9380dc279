"""Looks at the machine and the engine, and changes neither."""

from dataclasses import dataclass

from mlperf_submit.campaign.records.store import Store
from mlperf_submit.config import System
from mlperf_submit.engines import engine_kind, kubernetes, local, vllm_env
from mlperf_submit.errors import NotReady
from mlperf_submit.files import read_record
from mlperf_submit.probe.cluster import describe_cluster
from mlperf_submit.probe.description import Description, describe
from mlperf_submit.probe.devices import Choice, choose_gpus
from mlperf_submit.probe.hardware import Hardware, probe_hardware
from mlperf_submit.progress import Progress
from mlperf_submit.runs import Devices, ServingPod

CENSUS = "census.json"

_LOCAL = ("local", "in-process")


@dataclass(frozen=True)
class Census:
    """The pods that last served a store's runs."""

    pods: tuple[ServingPod, ...]
    format: int = 1


def survey(system: System, store: Store | None = None) -> Hardware:
    engine = system.engine
    if engine.cluster:
        last = store and read_record(store.root / CENSUS, Census)
        return describe_cluster(last.pods if last else ())
    if not engine.starts_servers and not engine.same_host:
        return Hardware()
    on_cpu = engine.kind == "simulated" or (engine.kind in _LOCAL and local.is_cpu_only(engine))
    return probe_hardware(Choice() if on_cpu else choose_gpus(system))


def describe_now(system: System, progress: Progress) -> Description:
    """Without installing, building or starting a server, so the software may be missing."""
    if system.engine.cluster:
        return _describe_pods(system, progress)
    hardware = survey(system)
    try:
        engine = engine_kind(system.engine.kind).find(system, hardware.choice.devices, progress)
    except NotReady as error:
        progress.note(f"warning: the engine's software is not known. {error}")
        return describe(system, hardware, {})
    if engine:
        return describe(system, hardware, engine.software)
    if system.engine.kind in _LOCAL:
        return describe(system, hardware, {"vLLM": vllm_env.VERSION}, "looked up")
    progress.note("warning: the engine's software is not known until `build` has made its image.")
    return describe(system, hardware, {})


def _describe_pods(system: System, progress: Progress) -> Description:
    hardware = describe_cluster(kubernetes.set_up(system, Devices(), progress).census())
    if not hardware.facts:
        progress.note("warning: no pod serves yet, so nothing is detected. `deploy` starts them.")
    return describe(system, hardware, {})
