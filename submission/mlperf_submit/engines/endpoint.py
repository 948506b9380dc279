"""The `endpoint` engine: servers that are already running, and that we never stop."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mlperf_submit.config import EngineConfig, Model, System, VllmSettings
from mlperf_submit.engines.api import Api, ModelCard
from mlperf_submit.engines.stand_in import VERSION as STAND_IN_VERSION
from mlperf_submit.errors import NotReady
from mlperf_submit.progress import Progress
from mlperf_submit.runs import Devices, Service


@dataclass(frozen=True)
class EndpointEngine:
    config: EngineConfig
    software: Mapping[str, str]
    is_stand_in: bool
    image: None = None

    def identity(self, model: Model) -> Mapping[str, str]:
        # Not the URLs: the same servers can come back at other addresses.
        served = (f"{c.id} from {c.root}, context {c.max_model_len}" for c in self._cards(model))
        command = self.config.started_with or ""
        return {**self.software, "started_with": command, "servers": "; ".join(served)}

    @contextmanager
    def serve(self, model: Model, flags: VllmSettings, log: Path) -> Iterator[Service]:
        cards = self._cards(model)
        if len({card.id for card in cards}) > 1:
            message = f"The servers have different names for {model.id}."
            raise NotReady(message, "Start them all with one --served-model-name.")
        yield Service(
            urls=self.config.urls,
            model=cards[0].id,
            context=min(card.max_model_len for card in cards),
            command=self.config.started_with or "# The servers were already running.",
            api_key_env=self.config.api_key_env,
        )

    def _cards(self, model: Model) -> list[ModelCard]:
        return [Api(url, self.config.api_key_env).model(model.id) for url in self.config.urls]


def set_up(system: System, devices: Devices, progress: Progress) -> EndpointEngine:
    config = system.engine
    if config.api_key_env:
        key = os.environ.get(config.api_key_env, "").strip()
        if not (key and key.isascii() and key.isprintable()):
            message = f"{config.api_key_env}, named in engine.api_key_env, holds no API key."
            raise NotReady(message, "Export the key in it, on one line.")
    versions = sorted({Api(url, config.api_key_env).version() for url in config.urls})
    return EndpointEngine(config, {"vLLM": " and ".join(versions)}, STAND_IN_VERSION in versions)


find = set_up
