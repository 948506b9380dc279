"""Where each run stands, by the store and by what the system is now. It changes nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mlperf_submit.audit import judged_against
from mlperf_submit.campaign.planning.plan import Slot, plan_run
from mlperf_submit.campaign.planning.rate_search import USUAL_COST
from mlperf_submit.campaign.planning.schedule import Piece, cheapest_first
from mlperf_submit.campaign.preparing.preflight import Preflight
from mlperf_submit.campaign.records import imports, searches
from mlperf_submit.campaign.records.board import Row, State
from mlperf_submit.campaign.records.searches import Search
from mlperf_submit.campaign.records.store import Attempt, Store
from mlperf_submit.campaign.running.causes import causes_of, explain, without_engine, without_rate
from mlperf_submit.campaign.running.judge import last_judgement
from mlperf_submit.engines import Engine
from mlperf_submit.runs import ACCURACY, MODE, PERFORMANCE, PROBE, Run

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
        """A rate that was searched for counts as if the system file gave it."""
        return self._causes(slot.at(self.rate(slot)) if slot.scenario.is_searched else slot)

    def search_causes(self, slot: Slot) -> dict[str, str]:
        return self._causes(slot.sibling(PERFORMANCE))

    def search(self, slot: Slot) -> Search | None:
        """The search for its scenario's rate that was made with everything as it is now."""
        if not slot.scenario.is_searched or slot.benchmark.name not in self.ready.inputs:
            return None
        stored = searches.stored(self.store, slot)
        return next(
            (s for s in stored if self._comparable(s.causes) == self.search_causes(slot)), None
        )

    def offline_rate(self, slot: Slot) -> float | None:
        """The samples a second that its benchmark has been seen to reach in Offline."""
        attempts = (
            self.finished(Slot(slot.benchmark, scenario, kind))
            for scenario in slot.benchmark.scenarios
            if scenario.name == "Offline"
            for kind in (PERFORMANCE, PROBE)
        )
        return next(filter(None, (attempt.record.rate for attempt in attempts if attempt)), None)

    def _causes(self, slot: Slot) -> dict[str, str]:
        ready = self.ready
        run = self._plan(slot, slot.scenario.target_qps or _RATE_IF_UNKNOWN)
        inputs = ready.inputs[slot.benchmark.name]
        return causes_of(ready.system, slot, run, inputs, ready.hardware, self.engine)

    def finished(self, slot: Slot) -> Attempt | None:
        imported = imports.find(self.ready.system, self.store, slot)
        return imported or next((a for a in self._current(slot) if a.is_finished), None)

    def rate(self, slot: Slot) -> float | None:
        """The target rate. For `auto`, it is None until a probe or a search has found one."""
        if slot.scenario.target_qps:
            return slot.scenario.target_qps
        if slot.scenario.is_searched:
            search = self.search(slot)
            return search.rate_within(slot.scenario.search_minutes) if search else None
        measured = [
            attempt.record.rate * headroom
            for kind, headroom in _HEADROOM.items()
            for attempt in self._current(slot.sibling(kind))
            if attempt.record.rate
        ]
        return float(f"{max(measured):.4g}") if measured else None

    def seconds(self, slot: Slot) -> float | None:
        if rate := self.rate(slot):
            return self.run(slot).issues / rate
        is_timed = slot.kind == PERFORMANCE and not self.ready.system.is_rehearsal
        least = self.ready.system.round.min_duration_ms / 1000 if is_timed else None
        if not slot.scenario.is_searched:
            return least
        offline = self.offline_rate(slot)
        seconds = self.seconds(slot.at(offline)) if offline else least
        if not (seconds and is_timed):
            return seconds
        return min(seconds * USUAL_COST, (slot.scenario.search_minutes or math.inf) * 60)

    def in_order(self, slots: Sequence[Slot], running: str | None = None) -> list[Slot]:
        by_name = {slot.name: slot for slot in slots}
        pieces = [
            Piece(
                slot.name,
                self.seconds(slot) or 0,
                slot.server,
                tuple(slot.sibling(kind).name for kind in self._rests_on(slot)),
            )
            for slot in slots
        ]
        return [by_name[p.name] for p in cheapest_first(pieces, running, _RESTART_SECONDS)]

    def _rests_on(self, slot: Slot) -> Sequence[str]:
        awaits_rate = slot.scenario.is_searched and slot.kind != PERFORMANCE and not self.rate(slot)
        return (*judged_against(slot.kind), *[PERFORMANCE] * awaits_rate)

    def row(self, slot: Slot, *, running: bool = False) -> Row:
        finished = self.finished(slot)
        state, note = self._judged(finished) if finished else self._lacking(slot)
        seconds = None if finished else self.seconds(slot)
        state = "running" if running else state
        trials = []
        if slot.kind == PERFORMANCE and (search := self.search(slot)):
            note = "; ".join(filter(None, (note, search.summary)))
            trials = search.trials
        elif slot.kind == PERFORMANCE and slot.scenario.is_searched and not finished:
            note = note or "with the search for its rate"
        return Row(slot.benchmark.name, slot.scenario.name, slot.kind, state, seconds, note, trials)

    def _judged(self, attempt: Attempt) -> tuple[State, str]:
        judgement = last_judgement(attempt.folder)
        rate = attempt.record.rate
        if judgement and judgement.failure:
            return "failed", f"It {judgement.failure}."
        note = judgement.note if judgement else f"{rate:,.4g} samples/s" if rate else ""
        return "imported" if attempt.is_imported else "done", note

    def _lacking(self, slot: Slot) -> tuple[State, str]:
        if latest := next(iter(self._current(slot)), None):
            failure = latest.record.failure
            return ("failed", failure) if failure else ("stale", "its logs were changed or lost")
        if slot.kind == PERFORMANCE and self.search(slot):
            return "not run yet", ""
        mode = self.ready.system.mode.value
        earlier = (a for a in self.store.attempts(slot) if a.record.causes.get(MODE) == mode)
        stale = next((a for a in earlier if a.is_finished and not a.is_imported), None)
        if stale and slot.benchmark.name in self.ready.inputs:
            before = self._comparable(stale.record.causes)
            now = self.causes(slot)
            others = explain(without_rate(before), without_rate(now))
            return "stale", (slot.scenario.is_searched and others) or explain(before, now)
        return "not run yet", ""

    def _current(self, slot: Slot) -> list[Attempt]:
        """The attempts that were made with everything as it is now."""
        attempts = list(self.store.attempts(slot))
        if not attempts or slot.benchmark.name not in self.ready.inputs:
            return []
        # When a search goes on to another rate, only the runs whose speed counts are made again.
        is_timed = PERFORMANCE in (slot.kind, *judged_against(slot.kind))
        counted = without_rate if slot.scenario.is_searched and not is_timed else dict
        causes = counted(self.causes(slot))
        return [a for a in attempts if counted(self._comparable(a.record.causes)) == causes]

    def _comparable(self, causes: dict[str, str]) -> dict[str, str]:
        return causes if self.engine else without_engine(causes)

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
