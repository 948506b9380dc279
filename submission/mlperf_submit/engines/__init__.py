"""Engines give a run its servers. A kind of engine is one module and one entry in `ENGINES`."""

from collections.abc import Callable

from mlperf_submit.config import EngineConfig
from mlperf_submit.engines import endpoint, local, simulated
from mlperf_submit.engines.base import Engine
from mlperf_submit.progress import Progress
from mlperf_submit.runs import Devices

__all__ = ["ENGINES", "Engine"]

ENGINES: dict[str, Callable[[EngineConfig, Devices, Progress], Engine]] = {
    "endpoint": endpoint.connect,
    "local": local.set_up,
    "simulated": simulated.set_up,
}
