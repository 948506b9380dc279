"""What the campaign needs of an engine."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from mlperf_submit.config import Model, VllmSettings
from mlperf_submit.runs import Service


class Engine(Protocol):
    @property
    def software(self) -> Mapping[str, str]:
        """Versions by name, from the servers' side. The framework comes first."""

    @property
    def is_stand_in(self) -> bool: ...

    def identity(self, model: Model, flags: VllmSettings) -> object:
        """Whatever about the servers could change a result, in a form that JSON can hold."""

    def serve(
        self, model: Model, flags: VllmSettings, log: Path
    ) -> AbstractContextManager[Service]:
        """Servers that are ready inside the block. Those started for it are gone after it."""
