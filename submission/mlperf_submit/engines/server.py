"""An engine that starts one `vllm serve`, or a program that takes the same arguments."""

import json
import os
import shlex
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from mlperf_submit.config import EngineConfig, Model, VllmSettings
from mlperf_submit.engines import stand_in
from mlperf_submit.engines.api import Api
from mlperf_submit.errors import NotReady
from mlperf_submit.processes import Supervised, spawn
from mlperf_submit.progress import Progress, Step
from mlperf_submit.runs import Image, Service

PRIVATE = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}

_LOOPBACK = "127.0.0.1"
_NOT_INHERITED = (
    "PYTHONDONTWRITEBYTECODE",  # would make every start compile the same modules again
    "PYTHONHOME",
    "VLLM_API_KEY",  # would lock us out of our own server
    # The GPUs are chosen by then, and each of these would choose again among them.
    *("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
)


class Launcher(Protocol):
    """Where the server runs: in a process or in a container."""

    @property
    def identity(self) -> Mapping[str, str]: ...

    def start(
        self, model: Model, arguments: Sequence[str], log: Path
    ) -> AbstractContextManager[Supervised]: ...

    def shown(self, model: Model, arguments: Sequence[str]) -> str:
        """The command, for the READMEs."""


@dataclass(frozen=True)
class ProcessLauncher:
    program: tuple[str, ...]
    env: Mapping[str, str]  # published in the READMEs

    @property
    def identity(self) -> Mapping[str, str]:
        return {**self.env, "program": shlex.join(self.program[1:])}

    def start(
        self, model: Model, arguments: Sequence[str], log: Path
    ) -> AbstractContextManager[Supervised]:
        inherited = {k: v for k, v in os.environ.items() if k not in _NOT_INHERITED}
        # vLLM builds some kernels at run time, with the ninja that is installed beside it.
        path = f"{Path(self.program[0]).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
        return spawn([*self.program, *arguments], log, {**inherited, "PATH": path, **self.env})

    def shown(self, model: Model, arguments: Sequence[str]) -> str:
        exports = [f"export {name}={shlex.quote(value)}" for name, value in self.env.items()]
        command = shlex.join([Path(self.program[0]).name, *self.program[1:], *arguments])
        return "\n".join([*exports, command])


@dataclass(frozen=True)
class ServerEngine:
    config: EngineConfig
    launcher: Launcher
    software: Mapping[str, str]
    progress: Progress
    image: Image | None = None

    @property
    def is_stand_in(self) -> bool:
        return stand_in.VERSION in self.software.values()

    def identity(self, model: Model) -> Mapping[str, str]:
        return {**self.software, **self.launcher.identity}

    @contextmanager
    def serve(self, model: Model, flags: VllmSettings, log: Path) -> Iterator[Service]:
        port = _free_port()
        words = [*arguments(model, flags), "--host", _LOOPBACK, "--port", str(port)]
        api = Api(f"http://{_LOOPBACK}:{port}")
        secrets = [f"export {name}  # its value is not recorded" for name in self.config.pass_env]
        command = "\n".join([*secrets, self.launcher.shown(model, words)])
        with self.launcher.start(model, words, log) as child:
            name = next(iter(self.software))
            with self.progress.step(f"Starting {name} with {model.id}") as step:
                self._wait_for_health(api, child, step)
            card = api.model(model.id)
            yield Service((api.url,), card.id, card.max_model_len, command, child=child)

    def _wait_for_health(self, api: Api, child: Supervised, step: Step) -> None:
        deadline = time.monotonic() + self.config.start_seconds
        while not api.is_healthy():
            if ending := child.ending(wait=0.2):
                raise NotReady(
                    f"The server {ending} before it was ready. {child.tail()}",
                    "Mend the cause that the log gives, often a flag under vllm:, and run again.",
                )
            if time.monotonic() > deadline:
                raise NotReady(
                    f"The server was not ready in {self.config.start_seconds:g} s. {child.tail()}",
                    "If it was still loading, raise engine.start_seconds.",
                )
            step.detail = "".join(child.last_lines(1))
        step.outcome = "ready"


def require_secrets(config: EngineConfig) -> None:
    for name in config.pass_env:
        if name not in os.environ:
            raise NotReady(f"{name}, named in engine.pass_env, is not set.", "Export it.")


def arguments(model: Model, flags: VllmSettings) -> list[str]:
    result = ["serve", model.id]
    chosen = {
        "revision": model.revision,
        "tokenizer": model.tokenizer,
        **dict(sorted(flags.items())),
    }
    for name, value in (chosen | {"enable-prefix-caching": False}).items():
        if isinstance(value, bool):
            result.append(f"--{name}" if value else f"--no-{name}")
        elif value is not None:
            values = value if isinstance(value, list) else [value]
            result += [f"--{name}", *(v if isinstance(v, str) else json.dumps(v) for v in values)]
    return result


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((_LOOPBACK, 0))
        return int(probe.getsockname()[1])
