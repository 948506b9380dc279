"""The `simulated` engine: the stand-in server, started and stopped just as vLLM is."""

import sys

from mlperf_submit.config import EngineConfig
from mlperf_submit.engines import stand_in
from mlperf_submit.engines.server import ServerEngine
from mlperf_submit.progress import Progress
from mlperf_submit.runs import Devices


def set_up(config: EngineConfig, devices: Devices, progress: Progress) -> ServerEngine:
    program: tuple[str, ...] = (sys.executable, "-m", stand_in.__name__)
    if fault := config.fault:
        program += ("--fault", fault.kind, "--fault-after", str(fault.after))
    software = {"the stand-in server": stand_in.VERSION}
    return ServerEngine(config, program, {}, software, progress, is_stand_in=True)
