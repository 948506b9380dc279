"""The job of `tune`: the trials, then the winner beside trial 1, then the change."""

import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from pathlib import Path

from mlperf_check import manifest
from mlperf_submit.campaign.planning.plan import Slot, slots_of
from mlperf_submit.campaign.preparing.checklist import refuse_any
from mlperf_submit.campaign.records.store import Store
from mlperf_submit.campaign.running.ledger import Ledger
from mlperf_submit.campaign.session import Session, open_session
from mlperf_submit.config import Mode, System
from mlperf_submit.errors import BadInput
from mlperf_submit.files import write_record
from mlperf_submit.progress import Progress
from mlperf_submit.runs import PERFORMANCE
from mlperf_submit.tuning import change
from mlperf_submit.tuning.bench import Bench, score_figure
from mlperf_submit.tuning.database import open_database
from mlperf_submit.tuning.lanes import LaneProgress, share_out
from mlperf_submit.tuning.result import TURNS, Change, Comparison, Result, compare
from mlperf_submit.tuning.settings import in_group, own_settings, space_of, with_settings
from mlperf_submit.tuning.study import Study, Trial

_TICKS_A_SIGN_OF_LIFE = 60


@dataclass(frozen=True)
class Options:
    benchmark: str | None
    scenario: str | None
    trials: int
    seconds: float
    gpus: Sequence[int]
    storage: str | None = field(repr=False)
    apply: bool


def tune(system: System, workdir: Path, options: Options, progress: Progress) -> Result:
    _require_tunable(system, options)
    with open_session(system, workdir, progress) as session:
        ready, store = session.ready, session.store
        # A submission's paperwork can wait.
        refuse_any("inputs", (error for error in ready.checklist.errors if error not in ready.gaps))
        slot = _chosen(ready.system, options)
        lanes = share_out(ready, options.gpus)
        space = space_of(ready, slot)
        # Trials share a study only where their scores can be compared.
        basis = Ledger(ready, store, session.engine).search_causes(slot.at(None))
        basis |= {"space": repr(sorted(space.items())), "seconds": f"{options.seconds:g}"}
        basis["GPUs"] = repr([gpu.name for gpu in lanes[0].hardware.choice.gpus])
        name = f"{slot.benchmark.name}/{slot.scenario.name}/{manifest.fingerprint(basis)[:12]}"
        own = own_settings(system, slot, space)
        lowest_wins = score_figure(slot).name == "Latency"
        url = options.storage or f"sqlite:///{store.scratch('studies') / 'studies.db'}"
        with open_database(url) as storage:
            study = Study(storage, name, space, own, lowest_wins=lowest_wins)
            progress.note(f"Study {name}, with {len(lanes)} trial(s) at a time")
            tuner = _Tuner(session, slot, study)
            stop = threading.Event()
            benches = []
            for number, lane in enumerate(lanes, start=1):
                (folder := store.scratch("tuning") / str(number)).mkdir(exist_ok=True)
                benches.append(
                    Bench(lane, slot, Store(folder), options.seconds, LaneProgress(stop))
                )
            tuner.run_trials(benches, options.trials, stop)
            result = tuner.conclude(replace(benches[0], progress=progress), apply=options.apply)
        session.board.outcome = f"the study {name} has {len(result.trials)} trial(s)"
        return result


def _require_tunable(system: System, options: Options) -> None:
    _chosen(system, options)
    if not system.engine.starts_servers and system.mode is not Mode.SIMULATION:
        raise system.document.error(
            ("engine", "kind"),
            f"A trial starts its own server, and the {system.engine.kind} engine starts none.",
            "Use an engine that does, such as local or container. For the rate alone, target_qps: "
            "auto works with an endpoint too.",
        )
    if options.apply and system.mode is Mode.SIMULATION:
        message = "A simulation's best settings are the stand-in's, and say nothing of this system."
        raise BadInput(message, "Remove --apply.")


def _chosen(system: System, options: Options) -> Slot:
    slots = [slot for slot in slots_of(system) if slot.kind == PERFORMANCE]
    words = {word.lower() for word in (options.benchmark, options.scenario) if word}
    if chosen := [slot for slot in slots if words <= set(slot.name.lower().split())]:
        return chosen[0]
    names = ", ".join(f"{slot.benchmark.name} {slot.scenario.name}" for slot in slots)
    raise BadInput(f"{system.id} has no such benchmark or scenario.", f"It has: {names}.")


@dataclass(frozen=True)
class _Tuner:
    session: Session
    slot: Slot
    study: Study
    _saving: threading.Lock = field(default_factory=threading.Lock)

    def run_trials(self, benches: Sequence[Bench], total: int, stop: threading.Event) -> None:
        with (
            self.session.progress.step("Trials", quiet=True) as step,
            ThreadPoolExecutor(len(benches)) as pool,
        ):
            try:
                going = {pool.submit(self._work, b, total, stop) for b in benches}
                ticks = 0
                while going:
                    ended, going = wait(going, 1, FIRST_EXCEPTION)
                    for lane in ended:
                        lane.result()
                    step.detail = "; ".join(filter(None, (b.progress.now for b in benches)))
                    if not (ticks := (ticks + 1) % _TICKS_A_SIGN_OF_LIFE):
                        self.study.show_life()
            finally:
                stop.set()

    def _work(self, bench: Bench, total: int, stop: threading.Event) -> None:
        while not stop.is_set() and (claim := self.study.claim(total)):
            try:
                self._save()
                self.study.finish(claim, *bench.measure(claim.settings))
            finally:
                self.study.release(claim)
                result = self._save()
            for trial in (t for t in result.trials if t.key == claim.trial.number):
                score = "failed" if trial.score is None else f"{trial.score:,.6g} {result.unit}"
                told = ", ".join(filter(None, (score, trial.note)))
                self.session.progress.note(f"Trial {trial.number} of {total}: {told}")

    def conclude(self, bench: Bench, *, apply: bool) -> Result:
        """The host that ends last makes the comparison."""
        trials = self.study.trials()
        winner = self.study.best()
        if not winner or winner.number == 1 or any(t.state == "running" for t in trials):
            return self._save()
        comparison = self._compare(bench, trials[0], winner)
        found = self._change(trials[0], winner, apply) if comparison.is_real else None
        return self._save(comparison, found)

    def _compare(self, bench: Bench, own: Trial, winner: Trial) -> Comparison:
        """The winner's own score is left out: as the best of many, it was probably lucky."""
        scores = self.study.repeats(winner)
        for is_winners in TURNS[len(scores) :]:
            trial = winner if is_winners else own
            title = f"Measuring trial {trial.number} again ({len(scores) + 1} of {len(TURNS)})"
            with self.session.progress.step(title) as step:
                score, note = bench.measure(trial.settings)
                step.outcome = note if score is None else f"{score:,.6g}"
            self.study.keep_repeats(winner, scores := [*scores, score])
        return compare(scores, lowest_wins=self.study.lowest_wins)

    def _change(self, own: Trial, winner: Trial, apply: bool) -> Change:
        ready, slot = self.session.ready, self.slot
        settings = {k: value for k, value in winner.settings.items() if value != own.settings[k]}
        system, _ = with_settings(ready.system, slot, settings)
        text = change.edited(system.document, slot, settings | self._rate_to_find())
        before = Ledger(ready, self.session.store, self.session.engine)
        after = replace(before, ready=replace(ready, system=system))
        affected = [
            old
            for old, new in zip(slots_of(ready.system), slots_of(system), strict=True)
            if in_group(settings, "env") or before.causes(old) != after.causes(new)
        ]
        stale = [s.name for s in affected if (a := before.finished(s)) and not a.is_imported]
        if apply:
            change.apply(system.document, text)
        diff = change.diff(system.document, text)
        return Change(settings, diff, stale, [s.name for s in affected], apply)

    def _rate_to_find(self) -> dict[str, str]:
        """At the file's rate, a faster Server scores no more and a faster Offline ends early."""
        return {"target_qps": "auto"} if self.slot.scenario.target_qps else {}

    def _save(self, comparison: Comparison | None = None, found: Change | None = None) -> Result:
        slot, store = self.slot, self.session.store
        with self._saving:
            best = self.study.best()
            result = Result(
                mode=self.session.ready.system.mode,
                benchmark=slot.benchmark.name,
                scenario=slot.scenario.name,
                study=self.study.name,
                unit=score_figure(slot).unit,
                best=best.number if best else None,
                trials=self.study.trials(),
                comparison=comparison,
                change=found,
            )
            (folder := store.scratch("studies") / slot.benchmark.name).mkdir(exist_ok=True)
            write_record(folder / f"{slot.scenario.name}.json", result, durable=False)
        return result
