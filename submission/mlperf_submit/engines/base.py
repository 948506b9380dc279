"""What the campaign needs of an engine."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from mlperf_submit.config import Model, System, VllmSettings
from mlperf_submit.progress import Progress
from mlperf_submit.runs import Devices, Image, Service


class Engine(Protocol):
    @property
    def software(self) -> Mapping[str, str]:
        """Versions by name, from the servers' side. The framework comes first."""

    @property
    def is_stand_in(self) -> bool: ...

    @property
    def image(self) -> Image | None:
        """The image that was built for the servers, if there is one."""

    def identity(self, model: Model) -> Mapping[str, str]:
        """Whatever about the servers but their flags could change a result, by name."""

    def serve(
        self, model: Model, flags: VllmSettings, log: Path
    ) -> AbstractContextManager[Service]:
        """Servers that are ready inside the block. Those started for it are gone after it."""


class EngineKind(Protocol):
    """An engine's module."""

    def find(self, system: System, devices: Devices, progress: Progress) -> Engine | None:
        """The engine as it is now, or None if something must first be installed or built."""

    def set_up(self, system: System, devices: Devices, progress: Progress) -> Engine: ...
