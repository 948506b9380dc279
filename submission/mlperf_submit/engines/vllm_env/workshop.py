"""Runs the commands that make a vLLM environment, and keeps their output."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from mlperf_submit.errors import NotReady
from mlperf_submit.processes import spawn
from mlperf_submit.progress import Progress, Step

VERSION = "0.32.0"
LOCK = Path(__file__).with_name("vllm.lock")


@dataclass(frozen=True)
class Workshop:
    folder: Path
    progress: Progress

    @property
    def python(self) -> Path:
        return self.folder / "env/bin/python"

    def create(self, python: str = sys.executable) -> None:
        self.run(
            "Creating its environment",
            [find_uv_bin(), "venv", "--no-project", "--python", python, self.folder / "env"],
        )

    def install(self, title: str, *arguments: str | Path) -> None:
        # Without bytecode, every start of vLLM compiles PyTorch again.
        pip = [find_uv_bin(), "pip", "install", "--compile-bytecode", "--python", str(self.python)]
        self.run(title, [*pip, *arguments])

    def run(
        self, title: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> None:
        with self.progress.step(title) as step:
            self.execute(step, command, env)

    def execute(
        self, step: Step, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> None:
        log = self.folder / "setup.log"
        with log.open("a") as file:
            print("$", shlex.join(map(str, command)), file=file)
        with spawn(command, log, {**os.environ, **(env or {})}, self.folder) as child:
            while not (ending := child.ending(wait=0.5)):
                last = "".join(child.last_lines(1))
                step.detail = "" if last.startswith("$") else last.strip()
            if child.process.returncode:
                raise NotReady(
                    f"{step.title} failed: the command {ending}.\n{child.tail()}",
                    "Mend that and run the same command again, "
                    "or set engine.executable to a vLLM that you have.",
                )
