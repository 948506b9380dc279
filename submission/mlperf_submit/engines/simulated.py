"""The `simulated` engine: the stand-in server, started and stopped just as vLLM is."""

import sys

from mlperf_submit.config import System
from mlperf_submit.engines import stand_in
from mlperf_submit.engines.server import ProcessLauncher, ServerEngine
from mlperf_submit.progress import Progress
from mlperf_submit.runs import Devices


def set_up(system: System, devices: Devices, progress: Progress) -> ServerEngine:
    program: tuple[str, ...] = (sys.executable, "-m", stand_in.__name__)
    if fault := system.engine.fault:
        program += ("--fault", fault.kind, "--fault-after", str(fault.after))
    software = {"the stand-in server": stand_in.VERSION}
    return ServerEngine(
        system.engine, ProcessLauncher(program, system.engine.env), software, progress, devices
    )


find = set_up
