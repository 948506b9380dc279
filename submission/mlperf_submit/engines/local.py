"""The `local` engine: vLLM on this machine, either the pinned one or the user's own."""

import os
import shutil
import subprocess
from pathlib import Path

from mlperf_submit.config import EngineConfig
from mlperf_submit.config.secrets import is_secret_name
from mlperf_submit.engines import vllm_env
from mlperf_submit.engines.server import ServerEngine
from mlperf_submit.engines.vllm_env import Installation
from mlperf_submit.errors import NotReady
from mlperf_submit.progress import Progress
from mlperf_submit.runs import Devices

EXECUTABLE_VARIABLE = "MLPERF_SUBMIT_VLLM"

_PRIVATE = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}
_TUNING_PREFIXES = ("VLLM_", "OMP_", "NCCL_", "PYTORCH_")
_VERSIONS = "from importlib.metadata import version as v; print(v('vllm'), v('torch'))"


def set_up(config: EngineConfig, devices: Devices, progress: Progress) -> ServerEngine:
    for name in config.pass_env:
        if name not in os.environ:
            raise NotReady(f"{name}, named in engine.pass_env, is not set.", "Export it.")
    if own := _own_executable(config):
        found = shutil.which(Path(own).expanduser())
        if not found:
            fix = f"Point engine.executable or {EXECUTABLE_VARIABLE} at a vllm command."
            raise NotReady(f"{own} is not a program.", fix)
        installation = Installation(Path(found).absolute(), route=None)
    else:
        installation = vllm_env.install(vllm_env.choose_route(devices.vendor), progress)
    env = {**_defaults(devices, installation), **_inherited(config), **_PRIVATE, **config.env}
    program = (str(installation.executable),)
    return ServerEngine(config, program, env, _software(installation), progress)


def is_cpu_only(config: EngineConfig) -> bool:
    """Whether the vLLM that would be set up cannot use a GPU, even where there is one."""
    return not _own_executable(config) and vllm_env.forced_route() in ("cpu", "source")


def _own_executable(config: EngineConfig) -> str | None:
    return config.executable or os.environ.get(EXECUTABLE_VARIABLE)


def _defaults(devices: Devices, installation: Installation) -> dict[str, str]:
    visible = ",".join(devices.ids)
    if devices.vendor == "nvidia":  # in this order, CUDA numbers the GPUs as NVML does
        return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": visible}
    if devices.vendor == "amd":
        return {"HIP_VISIBLE_DEVICES": visible}
    env = {"VLLM_TARGET_DEVICE": "cpu"}
    if installation.route == "source":
        # It has no libnuma to bind threads with. One core is left for the API process and us.
        threads = min(16, max(1, len(os.sched_getaffinity(0)) - 1))
        env |= {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": str(threads)}
        env |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    return env


def _inherited(config: EngineConfig) -> dict[str, str]:
    """The shell's variables that can change a result, and so belong in the READMEs."""
    return {
        name: value
        for name, value in sorted(os.environ.items())
        if name.startswith(_TUNING_PREFIXES)
        and not (is_secret_name(name) or name in config.pass_env)
    }


def _software(installation: Installation) -> dict[str, str]:
    # Asking the interpreter beside it is instant. `vllm --version` imports PyTorch.
    python = installation.executable.resolve().with_name("python")
    if len(words := _output([python, "-I", "-c", _VERSIONS])) == 2:
        software = {"vLLM": words[0], "PyTorch": words[1]}
    elif words := _output([installation.executable, "--version"]):
        software = {"vLLM": words[-1]}
    else:
        message = f"{installation.executable} --version fails."
        raise NotReady(message, "Run it yourself to see why, and mend that installation.")
    if installation.route == "source":
        software["vLLM"] += " (AVX2 kernels compiled with mlperf-submit's cpu-kernels.patch)"
    return software


def _output(command: list[str | Path]) -> list[str]:
    env = {**os.environ, **_PRIVATE}
    try:
        done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=300)
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [] if done.returncode else done.stdout.split()
