"""What only a real submission stops for. Runs are shortened here, so none gives a tarball."""

from dataclasses import replace

import msgspec
import pytest

from mlperf_check import schemas
from mlperf_submit.campaign import runner
from mlperf_submit.campaign.submit import submit
from mlperf_submit.config import Mode
from mlperf_submit.engines.stand_in.__main__ import echoing
from mlperf_submit.engines.stand_in.app import StandIn
from mlperf_submit.errors import BadInput, NotReady, RunFailed
from mlperf_submit.progress import Progress
from mlperf_submit.scoring import sentences
from mlperf_submit.workloads import checksum
from tests.support.servers import free_port, serving


@pytest.fixture
def real(project, monkeypatch):
    """A full campaign of four samples, with everything declared."""
    monkeypatch.setattr(sentences, "find_punkt", lambda: sentences.split_simply)
    del project.file["rehearsal"]
    blank = schemas.blank_fields("system", {})[4:]
    project.file["system"]["declared"] = dict.fromkeys(blank, "1")
    project.engine.update(kind="endpoint", urls=["http://127.0.0.1:1"], started_with="vllm serve")
    project.benchmark["data"] = {
        "path": str(project.data),
        "checksum": checksum(project.data, "md5"),
    }
    return project


def run(project, samples=4, **server):
    with serving(StandIn(replace(echoing(project.model), **server)).application()) as url:
        project.engine["urls"] = [url]
        system = project.load()
        (benchmark,) = system.benchmarks
        benchmark = replace(
            benchmark, rules=msgspec.structs.replace(benchmark.rules, samples=samples)
        )
        return submit(replace(system, benchmarks=(benchmark,)), project.store.parent, Progress())


def test_everything_missing_is_listed_at_once_before_any_run(real):
    del real.file["system"]["declared"]["cooling"], real.engine["started_with"]
    real.benchmark["measurements"] = {"weight_data_types": "fp8"}
    with pytest.raises(BadInput) as caught:
        run(real)
    for words in ("  declared:\n    cooling:", "engine.started_with", "calibration document"):
        assert words in str(caught.value)
    assert not (real.store / "runs").exists()


def test_a_calibration_template_is_not_a_document(real):
    (real.root / "fp8.md").write_text("# Calibration\n\nTODO: describe it.\n")
    real.benchmark["calibration"] = "fp8.md"
    with pytest.raises(BadInput, match="still has a TODO"):
        run(real)


def test_other_data_than_the_official_must_be_declared(real):
    real.benchmark["data"] = str(real.data)
    with pytest.raises(BadInput, match="is not MLCommons' file"):
        run(real)


def test_too_few_samples(real):
    with pytest.raises(BadInput, match="has 4 samples, not 13,368"):
        run(real, samples=13368)


def test_without_punkt_it_stops_before_its_first_run(real, monkeypatch):
    monkeypatch.setattr(sentences, "find_punkt", lambda: None)
    monkeypatch.setattr(sentences, "PUNKT_URL", f"http://127.0.0.1:{free_port()}/punkt_tab.zip")
    with pytest.raises(NotReady, match="Punkt"):
        run(real)
    assert not (real.store / "runs").exists()


def test_the_stand_in_server_cannot_give_a_real_result(real):
    with pytest.raises(BadInput, match="stand-in server"):
        run(real)


@pytest.fixture
def short_runs(monkeypatch):
    plan = runner.plan_scenario
    monkeypatch.setattr(
        runner,
        "plan_scenario",
        lambda system, *rest: plan(replace(system, mode=Mode.REHEARSAL), *rest),
    )


def test_an_invalid_run_stops_the_campaign_and_is_not_kept_as_finished(real, short_runs):
    real.only("Server")
    with pytest.raises(RunFailed, match=r"INVALID: TPOT p99 is .* must be under 100 ms") as caught:
        run(real, version="1", token_seconds=0.15, answer=lambda _: [5, 6, 2])
    assert caught.value.fix == "Lower target_qps."
    assert not list(real.store.rglob("run.json"))


def test_a_missed_accuracy_target_stops_it_and_is_not_retried_unasked(real, short_runs):
    for _ in range(2):
        with pytest.raises(RunFailed, match=r"Offline accuracy misses its target: .*GEN_LEN is"):
            run(real, version="1")
    assert not real.run_folder("Offline", "accuracy", attempt=2).exists()
    assert not (real.store / "runs/llama3.1-8b/Server").exists()
