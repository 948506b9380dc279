"""Starts the servers when a run first needs them, and again only for another model or flags."""

import time
from collections.abc import Callable
from contextlib import ExitStack

from mlperf_submit.campaign.planning.plan import Slot
from mlperf_submit.campaign.preparing.inputs import Inputs, require_context
from mlperf_submit.campaign.records.store import Store
from mlperf_submit.config import System
from mlperf_submit.engines import Engine
from mlperf_submit.engines.api import Api
from mlperf_submit.engines.metrics import generated_tokens
from mlperf_submit.runs import Service


class Servers(ExitStack):
    def __init__(self, system: System, engine: Engine, store: Store) -> None:
        super().__init__()
        self._system = system
        self._engine = engine
        self._store = store
        self._service: Service | None = None
        self.running: str | None = None  # as `Slot.server` names it
        self.on_start: Callable[[Service], None] = lambda _: None

    def ready_for(self, slot: Slot, inputs: Inputs) -> Service:
        if not self._service or self.running != slot.server:
            self.stop()
            model = inputs.checkpoint.model
            log = self._store.new_server_log()
            self._service = self.enter_context(self._engine.serve(model, slot.scenario.vllm, log))
            self.on_start(self._service)
            self.running = slot.server
        require_context(self._system, inputs, slot.scenario, self._service.context)
        return self._service

    def stop(self) -> None:
        self._service = self.running = None
        self.close()

    def settle(self) -> None:
        """Waits until the requests of a run that was cut off have stopped making tokens."""
        deadline = time.monotonic() + self._system.engine.stall_seconds
        before = None
        while self._service and time.monotonic() < deadline:
            if (now := generated_tokens(self._service)) == before:
                return
            before = now
            time.sleep(1)

    def recover(self) -> None:
        """After a fault, ours are started afresh. Other people's get some time to come back."""
        service = self._service
        self.stop()
        if service and not service.child:
            deadline = time.monotonic() + self._system.engine.stall_seconds
            apis = [Api(url, service.api_key_env) for url in service.urls]
            while not all(api.is_healthy() for api in apis) and time.monotonic() < deadline:
                time.sleep(0.5)
