"""The `imported` engine: there are no servers, and every run comes from another harness."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from mlperf_submit.config import Model, System, VllmSettings
from mlperf_submit.errors import NotReady
from mlperf_submit.progress import Progress
from mlperf_submit.runs import Devices


@dataclass(frozen=True)
class NoEngine:
    software: Mapping[str, str] = field(default_factory=dict)
    is_stand_in: bool = False
    image: None = None

    def identity(self, model: Model) -> Mapping[str, str]:
        return {}

    def serve(self, model: Model, flags: VllmSettings, log: Path) -> NoReturn:
        raise NotReady("An imported engine makes no runs.", "Import the run.")


def set_up(system: System, devices: Devices, progress: Progress) -> NoEngine:
    return NoEngine()


find = set_up
