"""Makes the runs that the store lacks, cheapest first, and judges each one as it ends."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from mlperf_submit.audit import judged_against
from mlperf_submit.campaign.planning.plan import Slot, audits_of, slots_of
from mlperf_submit.campaign.preparing.checklist import Checklist
from mlperf_submit.campaign.records import imports, searches
from mlperf_submit.campaign.records.board import Board
from mlperf_submit.campaign.running.judge import Judgement, judge
from mlperf_submit.campaign.running.ledger import Ledger
from mlperf_submit.campaign.running.runner import Runner
from mlperf_submit.campaign.running.searcher import Searcher
from mlperf_submit.campaign.running.servers import Servers
from mlperf_submit.config import Mode
from mlperf_submit.errors import RunFailed
from mlperf_submit.progress import Progress, duration
from mlperf_submit.runs import PERFORMANCE, PROBE

_TRIAL_SAMPLES = 4


@dataclass
class Conductor:
    ledger: Ledger
    servers: Servers
    progress: Progress
    board: Board = field(default_factory=Board)

    def review(self, slots: Sequence[Slot], *, retry_failed: bool) -> list[Slot]:
        """The slots that are still empty, with why. A failure that stands stops the campaign."""
        for slot in slots:
            if (judgement := self.judgement(slot)) and judgement.failure:
                attempt = self.ledger.finished(slot)
                if not (retry_failed and attempt) or attempt.is_imported:
                    raise self._failure(slot, judgement)
                self.ledger.store.reject(attempt.folder, attempt.record, f"It {judgement.failure}.")
        return [slot for slot in slots if not self.ledger.finished(slot)]

    def announce(self, slots: Sequence[Slot]) -> None:
        self._post()
        for slot, row in ((slot, self.ledger.row(slot)) for slot in slots):
            if row.state in ("done", "imported"):
                self.progress.note(f"{slot.name}: {'kept' if row.state == 'done' else row.state}")
            elif row.state != "not run yet":
                why = "because" if row.state == "stale" else "after a failure:"
                self.progress.note(f"{slot.name}: to be made again, {why} {row.note}")
            if slot.kind == PERFORMANCE and (search := self.ledger.search(slot)):
                searches.save(self.ledger.store, slot, search)  # which may be an earlier one

    def try_out(self, slots: Sequence[Slot], checklist: Checklist) -> None:
        """Puts a few samples through every kind of run, in each scenario of `slots`."""
        ready = self.ledger.ready
        system = (
            ready.system
            if ready.system.is_rehearsal
            else replace(ready.system, mode=Mode.REHEARSAL)
        )
        few = {name: inputs.few(_TRIAL_SAMPLES) for name, inputs in ready.inputs.items()}
        store = replace(self.ledger.store, shelf="trials")
        ledger = Ledger(replace(ready, system=system, inputs=few), store, self.ledger.engine)
        trial = Conductor(ledger, self.servers, self.progress)
        places = dict.fromkeys((slot.benchmark.name, slot.scenario.name) for slot in slots)
        for benchmark, scenario in places:
            own = [
                slot.at(slot.scenario.target_qps or 1)
                for slot in slots_of(system)
                if (slot.benchmark.name, slot.scenario.name) == (benchmark, scenario)
            ]
            checklist.attempt(f"{benchmark} {scenario} trial runs", partial(trial._try, own))

    def _try(self, slots: Sequence[Slot]) -> None:
        self.complete(self.review(slots, retry_failed=True), label="Trial")

    def complete(self, slots: Sequence[Slot], label: str = "Run") -> None:
        """A scenario whose rate must be searched for comes last, to start from Offline's."""
        ledger = self.ledger
        runner = Runner(self.ledger, self.servers, self.progress)
        scored = (slot.sibling(PERFORMANCE) for slot in slots if self._needs_search(slot))
        searched = {slot.name: slot for slot in scored}
        self._make(runner, [s for s in slots if s.sibling(PERFORMANCE).name not in searched], label)
        for slot in searched.values():
            self._post(running=slot)
            try:
                Searcher(runner, slot).find(on_trial=partial(self._post, running=slot))
            finally:
                self._post()
            own = (other for other in slots if other.scenario is slot.scenario)
            self._make(runner, [other for other in own if not ledger.finished(other)], label)
            self.review(self._dependents(slot), retry_failed=False)

    def _needs_search(self, slot: Slot) -> bool:
        is_its_end = slot.kind == PERFORMANCE and not self.ledger.ready.system.is_rehearsal
        return slot.scenario.is_searched and (is_its_end or not self.ledger.rate(slot))

    def _make(self, runner: Runner, slots: Sequence[Slot], label: str) -> None:
        ledger = self.ledger
        for probe in (slot.sibling(PROBE) for slot in slots if slot.scenario.target_qps is None):
            if not (probe.scenario.is_searched or ledger.finished(probe)):
                runner.probe(probe)
        ordered = ledger.in_order(slots, self.servers.running)
        for number, slot in enumerate(ordered, start=1):
            later = sum(ledger.seconds(other) or 0 for other in ordered[number:])
            outlook = f", then about {duration(later)} more" if later >= 60 else ""
            self._post(running=slot)
            try:
                runner.make(slot, f"{label} {number} of {len(ordered)}{outlook}: {slot.name}")
                # A new run can overturn the verdict of an audit that is judged against it.
                for judged in (slot, *self._dependents(slot)):
                    if (judgement := self.judgement(judged)) and judgement.failure:
                        raise self._failure(judged, judgement)
            finally:
                self._post()

    def judgement(self, slot: Slot) -> Judgement | None:
        """None for a performance run, and until the runs that it rests on are there."""
        kinds = (slot.kind, *judged_against(slot.kind))
        ready = self.ledger.ready
        found = {kind: self.ledger.finished(slot.sibling(kind)) for kind in kinds}
        folders = {kind: attempt.folder for kind, attempt in found.items() if attempt}
        if (
            slot.kind == PERFORMANCE
            or len(folders) < len(kinds)
            or imports.is_endpoints(folders[slot.kind])
        ):
            return None
        with self.progress.step(f"Judging {slot.name}", quiet=True):
            return judge(ready.system, slot, ready.inputs.get(slot.benchmark.name), folders)

    def _dependents(self, slot: Slot) -> list[Slot]:
        tests = audits_of(self.ledger.ready.system, slot.benchmark)
        return [slot.sibling(test) for test in tests if slot.kind in judged_against(test)]

    def _failure(self, slot: Slot, judgement: Judgement) -> RunFailed:
        attempt = self.ledger.finished(slot)
        assert attempt
        fix = "Change the model or its settings. To repeat the run as it was, add --retry-failed."
        fix = "Import another run in its place." if attempt.is_imported else fix
        return RunFailed(f"{slot.name} {judgement.failure}.", fix, attempt.folder)

    def _post(self, running: Slot | None = None) -> None:
        name = running and running.name
        slots = imports.needed(self.ledger.ready.system, self.ledger.store)
        self.board.runs = [self.ledger.row(slot, running=slot.name == name) for slot in slots]
