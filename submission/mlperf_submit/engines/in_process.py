"""The `in-process` engine: the local vLLM through its Python API, without HTTP."""

from dataclasses import replace
from pathlib import Path

from mlperf_submit.config import System
from mlperf_submit.digests import checksum
from mlperf_submit.engines import in_process_host, local, software
from mlperf_submit.engines.server import ProcessLauncher, ServerEngine
from mlperf_submit.errors import NotReady
from mlperf_submit.progress import Progress
from mlperf_submit.runs import Devices

_HOST = Path(in_process_host.__file__)


def find(system: System, devices: Devices, progress: Progress) -> ServerEngine | None:
    served = local.find(system, devices, progress)
    return _hosted(served) if served else None


def set_up(system: System, devices: Devices, progress: Progress) -> ServerEngine:
    return _hosted(local.set_up(system, devices, progress))


def _hosted(served: ServerEngine) -> ServerEngine:
    launcher = served.launcher
    assert isinstance(launcher, ProcessLauncher)
    python = software.interpreter(Path(launcher.program[0]))
    if "Python" not in served.software:
        message = f"{launcher.program[0]} is a wrapper, and its Python cannot be found."
        raise NotReady(message, "Name the vllm command in its environment's bin folder.")
    # Without -P, the modules beside that file would hide those of the same names.
    hosting = replace(
        launcher, program=(str(python), "-P", str(_HOST)), code=checksum(_HOST, "sha256")
    )
    return replace(served, launcher=hosting, socket_name=in_process_host.socket_name)
