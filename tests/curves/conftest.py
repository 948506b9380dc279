"""A full Endpoints campaign whose runs take no time: a formula stands in for client and engine."""

import json
from dataclasses import replace

import pytest

from mlperf_submit.campaign import clients
from mlperf_submit.campaign.endpoints import judge, runner
from mlperf_submit.campaign.session import open_campaign, preview, summarising
from mlperf_submit.digests import checksum
from mlperf_submit.drivers.endpoints import result
from mlperf_submit.drivers.endpoints.client import STAND_IN
from mlperf_submit.engines.stand_in.__main__ import echoing
from mlperf_submit.engines.stand_in.app import StandIn
from mlperf_submit.progress import Progress
from mlperf_submit.suites.endpoints import their_checker
from tests.support import bundles
from tests.support.servers import serving

TOKENS = 100  # in each answer


class Curves:
    """A project whose engine levels off at 200 users."""

    def __init__(self, project, url):
        self.project, self.workdir, self.jobs = project, project.store.parent, []
        self.rouge, self.speed, self.stop_after = dict(bundles.ROUGE), 1, None
        self.rules = {"extends": "endpoints-v1.0", "models": {bundles.LLAMA: {}}}
        self.engine = {"kind": "endpoint", "urls": [url], "started_with": "vllm serve model"}
        self.benchmark = {
            "model": {"id": "test-server", "tokenizer": str(project.model)},
            "measurements": {"weight_data_types": "bf16", "weight_transformations": "none"},
        }
        declared = dict(bundles.FIELDS, accelerators_per_node="1")
        for name in ("submitter", "status", "system_type", "framework", "other_software_stack"):
            del declared[name]
        power = {"accelerator": {"watts": 700, "source": "https://acme.example/h200"}}
        self.system = {"id": "box", "status": "available", "power": power}
        self.system["declared"] = declared | {"driver": "580.95"}
        self.file = project.file = {
            "round": "rules.yaml",
            "cohort": "2026-11-C1",
            "submitter": "Acme",
            "division": "standardized",
            "system": self.system,
            "engine": self.engine,
            "benchmarks": {bundles.LLAMA: self.benchmark},
        }
        self.use_samples(2000)

    def use_samples(self, count):
        path = self.project.root / "data.json"
        path.write_text(json.dumps([{"input": "", "tok_input": [1, 3], "output": "a"}] * count))
        self.benchmark["data"] = {
            "path": str(path),
            "checksum": checksum(path, "sha256"),
            "made_from": "Nothing.",
        }
        sizes = {"dataset": {"samples": count}, "accuracy_samples": count}
        self.rules["models"][bundles.LLAMA] |= sizes
        self.samples = count

    def load(self, **modes):
        (self.project.root / "rules.yaml").write_text(json.dumps(self.rules))
        return self.project.load(**modes)

    def preview(self, **modes):
        return preview(self.load(**modes), self.workdir, Progress())

    def problems(self, **modes):
        return "\n".join(f"{error} {error.fix}" for error in self.preview(**modes)[1].errors)

    def complete(self, again=None, **options):
        """Make what is missing, or one point again. Gives the points that the client was given."""
        self.jobs.clear()
        opened = open_campaign(self.load(), self.workdir, Progress())
        with opened as self.executor, summarising(self.executor):
            runs = self.executor.plan.runs
            if again:
                self.executor.repeat([run for run in runs if run.scenario.name == again])
            else:
                self.executor.complete(runs, **options)
        return self.points

    @property
    def points(self):
        return [job for job in self.jobs if job.min_duration_ms]

    @property
    def probes(self):
        return [job for job in self.jobs if job.name.endswith("probe") and "warm" not in job.name]

    def execute(self, client, job, service, folder, step):
        if job.min_duration_ms and len(self.points) == self.stop_after:
            raise KeyboardInterrupt
        self.jobs.append(job)
        users = job.load.concurrency or self.samples
        token_ns = 10**7 * max(1 + users / 200, users / 100) / self.speed
        scores = [bundles.score(one.name, self.rouge, self.samples) for one in job.accuracy_sets]
        report = bundles.write_output(folder / "report", bundles.LLAMA, users, scores)
        bundles.change(
            report / result.SUMMARY,
            n_samples_issued=job.samples,
            n_samples_completed=job.samples,
            duration_ns=int(max(1, job.samples / users) * TOKENS * token_ns),
            ttft={"percentiles": dict.fromkeys(("50.0", "90.0"), token_ns)},
            tpot={"percentiles": dict.fromkeys(("50.0", "90.0"), token_ns)},
            output_sequence_lengths={"total": TOKENS * job.samples, "avg": TOKENS},
            steady_state=None,
        )
        summary, scored = result.read_summary(report), result.read_scores(report)
        return result.ClientResult(report, summary, scored, result.WarmedUp(), "client")


@pytest.fixture
def checked_curves(project, monkeypatch):
    behaviour = replace(echoing(project.model), model="test-server", version="0.32.0")
    with serving(StandIn(behaviour).application()) as url:
        curves = Curves(project, url)
        monkeypatch.setattr(runner, "execute", curves.execute)
        monkeypatch.setattr(clients, "client_of", lambda system, scale: STAND_IN)
        yield curves


@pytest.fixture
def curves(checked_curves, monkeypatch):
    """Without MLCommons' checker, which takes a second for each point."""
    monkeypatch.setattr(judge, "judge_point", lambda *arguments: [])
    monkeypatch.setattr(their_checker, "provide", lambda progress: None)
    return checked_curves
