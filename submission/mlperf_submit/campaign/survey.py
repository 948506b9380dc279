"""Looks at the machine and the engine, and changes neither."""

from mlperf_submit.config import System
from mlperf_submit.engines import engine_kind, local, vllm_env
from mlperf_submit.errors import NotReady
from mlperf_submit.probe.description import Description, describe
from mlperf_submit.probe.devices import Choice, choose_gpus
from mlperf_submit.probe.hardware import Hardware, probe_hardware
from mlperf_submit.progress import Progress

_LOCAL = ("local", "in-process")


def survey(system: System) -> Hardware:
    engine = system.engine
    if not engine.starts_servers and not engine.same_host:
        return Hardware()
    on_cpu = engine.kind == "simulated" or (engine.kind in _LOCAL and local.is_cpu_only(engine))
    return probe_hardware(Choice() if on_cpu else choose_gpus(system))


def describe_now(system: System, progress: Progress) -> Description:
    """Without installing, building or starting a server, so the software may be missing."""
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
