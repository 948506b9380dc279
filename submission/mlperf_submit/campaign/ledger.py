"""Where each run stands, by the store and by what the system is now. It changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlperf_submit.audit import judged_against
from mlperf_submit.campaign import imports
from mlperf_submit.campaign.board import Row, State
from mlperf_submit.campaign.causes import MODE, causes_of, explain, without_engine
from mlperf_submit.campaign.judge import last_judgement
from mlperf_submit.campaign.plan import Slot, plan_run
from mlperf_submit.campaign.preflight import Preflight
from mlperf_submit.campaign.schedule import Piece, cheapest_first
from mlperf_submit.campaign.store import Attempt, Store
from mlperf_submit.engines import Engine
from mlperf_submit.runs import ACCURACY, PERFORMANCE, PROBE, Run

_RESTART_SECONDS = 300  # a large model's, since that is where the order matters
# A short probe spends more of its time filling and draining the engine than the real run will.
_HEADROOM = {PROBE: 1.15, PERFORMANCE: 1.05}
_RATE_IF_UNKNOWN = 1.0


@dataclass(frozen=True)
class Ledger:
    ready: Preflight
    store: Store
    engine: Engine | None  # None while it is not set up, and then it is taken to be unchanged

    def run(self, slot: Slot, count: int = 0) -> Run:
        return self._plan(slot, self.rate(slot) or _RATE_IF_UNKNOWN, count)

    def causes(self, slot: Slot) -> dict[str, str]:
        ready = self.ready
        run = self._plan(slot, slot.scenario.target_qps or _RATE_IF_UNKNOWN)
        inputs = ready.inputs[slot.benchmark.name]
        return causes_of(ready.system, slot, run, inputs, ready.hardware, self.engine)

    def finished(self, slot: Slot) -> Attempt | None:
        imported = imports.find(self.ready.system, self.store, slot)
        return imported or next((a for a in self._current(slot) if a.is_finished), None)

    def rate(self, slot: Slot) -> float | None:
        """The target rate. For `auto`, it is None until a probe has measured one."""
        if slot.scenario.target_qps:
            return slot.scenario.target_qps
        measured = [
            attempt.record.rate * headroom
            for kind, headroom in _HEADROOM.items()
            for attempt in self._current(slot.sibling(kind))
            if attempt.record.rate
        ]
        return float(f"{max(measured):.4g}") if measured else None

    def seconds(self, slot: Slot) -> float | None:
        if not (rate := self.rate(slot)):
            is_timed = slot.kind == PERFORMANCE and not self.ready.system.is_rehearsal
            return self.ready.system.round.min_duration_ms / 1000 if is_timed else None
        return self.run(slot).issues / rate

    def in_order(self, slots: Sequence[Slot], running: str | None = None) -> list[Slot]:
        by_name = {slot.name: slot for slot in slots}
        pieces = [
            Piece(
                slot.name,
                self.seconds(slot) or 0,
                slot.server,
                tuple(slot.sibling(kind).name for kind in judged_against(slot.kind)),
            )
            for slot in slots
        ]
        return [by_name[p.name] for p in cheapest_first(pieces, running, _RESTART_SECONDS)]

    def row(self, slot: Slot, *, running: bool = False) -> Row:
        finished = self.finished(slot)
        state, note = self._judged(finished) if finished else self._lacking(slot)
        seconds = None if finished else self.seconds(slot)
        state = "running" if running else state
        return Row(slot.benchmark.name, slot.scenario.name, slot.kind, state, seconds, note)

    def _judged(self, attempt: Attempt) -> tuple[State, str]:
        judgement, rate = last_judgement(attempt.folder), attempt.record.rate
        if judgement and judgement.failure:
            return "failed", f"It {judgement.failure}."
        note = judgement.note if judgement else f"{rate:,.4g} samples/s" if rate else ""
        return "imported" if attempt.is_imported else "done", note

    def _lacking(self, slot: Slot) -> tuple[State, str]:
        if latest := next(iter(self._current(slot)), None):
            failure = latest.record.failure
            return ("failed", failure) if failure else ("stale", "its logs were changed or lost")
        mode = self.ready.system.mode.value
        earlier = (a for a in self.store.attempts(slot) if a.record.causes.get(MODE) == mode)
        stale = next((a for a in earlier if a.is_finished and not a.is_imported), None)
        if stale and slot.benchmark.name in self.ready.inputs:
            return "stale", explain(self._comparable(stale), self.causes(slot))
        return "not run yet", ""

    def _current(self, slot: Slot) -> list[Attempt]:
        """The attempts that were made with everything as it is now."""
        attempts = list(self.store.attempts(slot))
        if not attempts or slot.benchmark.name not in self.ready.inputs:
            return []
        causes = self.causes(slot)
        return [attempt for attempt in attempts if self._comparable(attempt) == causes]

    def _comparable(self, attempt: Attempt) -> dict[str, str]:
        return attempt.record.causes if self.engine else without_engine(attempt.record.causes)

    def _plan(self, slot: Slot, rate: float, count: int = 0) -> Run:
        system, rules = self.ready.system, slot.benchmark.rules
        if inputs := self.ready.inputs.get(slot.benchmark.name):
            samples = len(inputs.feed(slot).samples)
        else:  # only for an estimate
            whole = (
                rules.accuracy_count(slot.scenario.name) if slot.kind == ACCURACY else rules.samples
            )
            samples = system.rehearsal_samples if system.is_rehearsal else whole
        return plan_run(system, slot, samples, rate, count)
