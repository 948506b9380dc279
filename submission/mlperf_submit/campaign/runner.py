"""Makes the runs that the store lacks, and judges each one as it ends."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from mlperf_check import figures, layout
from mlperf_check.logs.scores import parse_scores
from mlperf_submit.audit import AUDITS
from mlperf_submit.campaign.inputs import Inputs, require_context
from mlperf_submit.campaign.plan import plan_scenario
from mlperf_submit.campaign.store import Store, fingerprint
from mlperf_submit.config import ScenarioConfig, System
from mlperf_submit.engines import Engine, prefix_cache
from mlperf_submit.errors import NotReady, RunFailed
from mlperf_submit.harness import launch
from mlperf_submit.harness.job import write_prompts
from mlperf_submit.packaging.contents import ResultContents
from mlperf_submit.probe.hardware import Hardware
from mlperf_submit.progress import Progress
from mlperf_submit.runs import ACCURACY, PERFORMANCE, Evidence, FinishedRun, Run, Service
from mlperf_submit.scoring import score_log


@dataclass(frozen=True)
class Campaign:
    system: System
    engine: Engine
    hardware: Hardware
    store: Store
    progress: Progress


@contextmanager
def benchmark_runner(campaign: Campaign, inputs: Inputs) -> Iterator["BenchmarkRunner"]:
    with ExitStack() as servers:
        yield BenchmarkRunner(campaign, inputs, servers)


class BenchmarkRunner:
    """Starts the servers when a run first needs them, and again only for other flags."""

    def __init__(self, campaign: Campaign, inputs: Inputs, servers: ExitStack) -> None:
        self._campaign = campaign
        self._inputs = inputs
        self._servers = servers
        self._serving: tuple[ScenarioConfig, Service] | None = None
        self._prompts = campaign.store.scratch("prompts") / f"{inputs.config.name}.jsonl"
        write_prompts(self._prompts, (sample.prompt for sample in inputs.samples))

    def result(self, scenario: ScenarioConfig) -> ResultContents:
        inputs = self._inputs
        runs: dict[str, FinishedRun] = {}
        audits, accuracy = {}, ""
        for run in plan_scenario(
            self._campaign.system, inputs.config, scenario, len(inputs.samples)
        ):
            finished = runs[run.kind] = self._find_or_make(run, scenario)
            if run.kind == ACCURACY:
                accuracy = self._score(finished)
            elif run.kind != PERFORMANCE:
                audits[run.kind] = self._audit(finished)
        return ResultContents(scenario.name, inputs.measurements(scenario), runs, accuracy, audits)

    def _find_or_make(self, run: Run, scenario: ScenarioConfig) -> FinishedRun:
        campaign, inputs = self._campaign, self._inputs
        its_fingerprint = fingerprint(
            run,
            inputs.request,
            inputs.data_checksum,
            inputs.checkpoint.identity(),
            campaign.engine.identity(inputs.checkpoint.model, scenario.vllm),
            campaign.system.engine.max_in_flight,
            campaign.hardware.identity(),
            launch.identity(),
        )
        if finished := campaign.store.find(run, its_fingerprint):
            campaign.progress.note(f"{run.name}: kept from an earlier start")
            return finished
        finished = self._make(run, self._service(scenario))
        campaign.store.commit(finished, its_fingerprint)
        return finished

    def _service(self, scenario: ScenarioConfig) -> Service:
        if not self._serving or self._serving[0].vllm != scenario.vllm:
            self._servers.close()
            campaign, model = self._campaign, self._inputs.checkpoint.model
            serving = campaign.engine.serve(model, scenario.vllm, campaign.store.new_server_log())
            service = self._servers.enter_context(serving)
            require_context(campaign.system, self._inputs, scenario, service.context)
            self._serving = scenario, service
        return self._serving[1]

    def _make(self, run: Run, service: Service) -> FinishedRun:
        system, inputs = self._campaign.system, self._inputs
        with self._campaign.progress.step(run.name) as step:
            with _diagnosed(service, NotReady):
                hits = prefix_cache.hits_while_off(service)
            folder = self._campaign.store.new_attempt(run)
            log = launch.execute(
                run, folder, service, system.engine, self._prompts, inputs.request, step
            )
            with _diagnosed(service, RunFailed):
                proof = prefix_cache.prove_unused(service, hits)
        judged = run.kind == PERFORMANCE and not system.is_rehearsal
        if judged and (why := figures.why_invalid(log, inputs.config.rules, run.scenario)):
            raise RunFailed(
                f"{run.name} is INVALID: {why[0]}.", why[1], folder / layout.SUMMARY_LOG
            )
        return FinishedRun(run, folder, Evidence(service.command, " ".join(launch.COMMAND), proof))

    def _score(self, finished: FinishedRun) -> str:
        system, inputs = self._campaign.system, self._inputs
        with self._campaign.progress.step(f"Scoring {finished.run.name}"):
            references = [sample.reference for sample in inputs.samples]
            log = finished.folder / layout.ACCURACY_LOG
            text = score_log(log, references, inputs.checkpoint.decode, inputs.scorer)
        rules, scenario = inputs.config.rules, finished.run.scenario
        scores = parse_scores(text, rules.targets(scenario))
        measured = figures.accuracy(scores, rules, scenario, judged=system.division != "open")
        if (missed := [str(f) for f in measured if not f.met]) and not system.is_rehearsal:
            message = f"{finished.run.name} misses its target: {'; '.join(missed)}."
            raise RunFailed(message, _how_to_retry(finished.folder))
        return text

    def _audit(self, finished: FinishedRun) -> str:
        run, log = finished.run, finished.folder / layout.ACCURACY_LOG
        verdict = AUDITS[run.kind](log, run.scenario, self._inputs.checkpoint.end_tokens)
        if verdict.failures:
            message = f"{run.name} failed: {'; '.join(verdict.failures)}."
            raise RunFailed(message, _how_to_retry(finished.folder))
        return verdict.text


@contextmanager
def _diagnosed(service: Service, kind: type[NotReady | RunFailed]) -> Iterator[None]:
    """A server of ours that died between two runs is a failure with a log, not a bad address."""
    try:
        yield
    except NotReady as error:
        if service.child and service.child.ending(wait=1):
            raise RunFailed(service.diagnosis(), launch.RUN_AGAIN) from error
        raise kind(error.message, error.fix) from error


def _how_to_retry(folder: Path) -> str:
    return f"Change the model or its settings. To repeat the run as it was, delete {folder}."
