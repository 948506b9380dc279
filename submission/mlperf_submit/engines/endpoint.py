"""The `endpoint` engine: servers that are already running, and that we never stop."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from mlperf_check.document import Document
from mlperf_submit.config import EngineConfig, Model, System, VllmSettings
from mlperf_submit.engines import replicas
from mlperf_submit.engines.api import Api
from mlperf_submit.engines.base import Engine, EngineKind, Service
from mlperf_submit.errors import BadInput, NotReady
from mlperf_submit.probe.devices import choose_gpus
from mlperf_submit.probe.hardware import Hardware, probe_hardware
from mlperf_submit.progress import Progress
from mlperf_submit.runs import Devices

_FIRST_PATIENCE = 10  # seconds, while no run is at stake


@dataclass(frozen=True)
class EndpointEngine:
    config: EngineConfig
    apis: list[Api]
    software: Mapping[str, str]
    image: None = None

    def identity(self, model: Model) -> Mapping[str, str]:
        return self._identity(model, self.apis)

    def _identity(self, model: Model, apis: list[Api]) -> Mapping[str, str]:
        """It has no URL, since the same servers can come back at other addresses."""
        cards = (api.model(model.id) for api in apis)
        served = "; ".join(f"{c.id} from {c.root}, context {c.max_model_len}" for c in cards)
        command = self.config.started_with or ""
        return {**_software(apis), "started_with": command, "servers": served}

    @contextmanager
    def serve(self, model: Model, flags: VllmSettings, log: Path) -> Iterator[Service]:
        cards = [api.model(model.id) for api in self.apis]
        if len({card.id for card in cards}) > 1:
            message = f"The servers have different names for {model.id}."
            raise NotReady(message, "Start them all with one --served-model-name.")
        patience = self.config.stall_seconds
        patient = [replace(api, patience=patience, was_running=True) for api in self.apis]
        yield Service(
            urls=self.config.urls,
            model=cards[0].id,
            context=min(card.max_model_len for card in cards),
            command=self.config.started_with or "# The servers were already running.",
            identity=partial(self._identity, model, patient),
            patience=patience,
            api_key_env=self.config.api_key_env,
        )


def _software(apis: list[Api]) -> dict[str, str]:
    return {"vLLM": " and ".join(sorted({api.version() for api in apis}))}


class Endpoint(EngineKind):
    keys = frozenset({"gpus", "urls", "api_key_env", "started_with", "same_host"})

    def read(self, document: Document, top: dict[str, Any], broken: list[BadInput]) -> Any:
        if not (urls := top["engine"].get("urls")):
            fix = "Add urls, such as [http://127.0.0.1:8000]."
            raise document.error(("engine", "urls"), "An endpoint engine needs its servers.", fix)
        urls = [url.rstrip("/").removesuffix("/v1") for url in urls]
        return top["engine"] | {"urls": urls, "starts_servers": False}

    def hardware(self, system: System) -> Hardware:
        return probe_hardware(choose_gpus(system)) if system.engine.same_host else Hardware()

    def find(self, system: System, devices: Devices, progress: Progress) -> Engine:
        """Ask the servers about themselves, and warn before any run of those that differ."""
        engine = self.set_up(system, devices, progress)
        models = dict.fromkeys(benchmark.model.id for benchmark in system.benchmarks)
        found = (one for model in models for one in replicas.differences(engine.apis, model))
        for difference in dict.fromkeys(found):
            progress.warn(NotReady(difference, replicas.FIX))
        return engine

    def set_up(self, system: System, devices: Devices, progress: Progress) -> EndpointEngine:
        config = system.engine
        if config.api_key_env:
            key = os.environ.get(config.api_key_env, "").strip()
            if not (key and key.isascii() and key.isprintable()):
                message = f"{config.api_key_env}, named in engine.api_key_env, holds no API key."
                raise NotReady(message, "Export the key in it, on one line.")
        patience = min(_FIRST_PATIENCE, config.stall_seconds)
        apis = [
            Api(url, config.api_key_env, patience=patience, was_running=False)
            for url in config.urls
        ]
        return EndpointEngine(config, apis, _software(apis))


KIND = Endpoint()
