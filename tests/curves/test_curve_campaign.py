"""A curve's campaign: its plan, its points, and what is kept."""

import tarfile

import pytest
import yaml

from mlperf_submit.campaign.reporting import of_curve
from mlperf_submit.campaign.submit import submit_curve
from mlperf_submit.errors import BadInput, Error, RunFailed
from mlperf_submit.packaging.package import Options
from mlperf_submit.progress import Progress
from tests.support.bundles import LLAMA

LISTED = [16, 24, 64, 128, 256, 512, 1024]
SEEDS = {"first_cohort": "2026-11-C0", "scheduler_rng_seed": 1, "sample_index_rng_seed": 2}


def users(jobs):
    return sorted(job.load.concurrency or 0 for job in jobs)


def test_a_planned_curve_survives_a_kill_new_seeds_and_a_change_that_is_undone(curves, capsys):
    curves.stop_after = 3
    with pytest.raises(KeyboardInterrupt):
        curves.complete()
    first, said = curves.points, capsys.readouterr().err
    assert said.index("The points will take about") < said.index("Point 1 of 7")
    curves.stop_after = None
    every = first + curves.complete()
    assert (len(set(users(every))), len(every), curves.probes) == (7, 7, [])
    assert 150 <= max(users(every)) <= 260
    assert [job.samples % curves.samples for job in every] == [0] * 7
    scored = tuple(users(job for job in every if job.accuracy))
    assert scored == curves.executor.plan.curve.accuracy_points

    curves.engine["started_with"] += " --max-num-seqs 9"
    row = curves.preview()[0].rows_in_order()[0]
    assert (row.kind, row.state, "started_with" in row.note) == ("probe", "stale", True)
    curves.engine["started_with"] = "vllm serve model"
    assert (curves.complete(), curves.jobs) == ([], [])

    curves.rules["seed_sets"] = {"B": SEEDS | {"model_seed": 3}}
    plan = curves.preview()[0]
    assert [run.concurrency for run in plan.missing(plan.runs)] == users(every)


def test_listed_points_keep_their_own_settings_and_attempts(curves):
    curves.benchmark |= {"points": dict.fromkeys(LISTED), "offline": "dedicated"}
    curves.benchmark["points"][64] = {"passes": 40}
    made = curves.complete()
    assert users(made) == [0, *LISTED]
    assert users(job for job in made if job.accuracy) == [0, 16, 24, 64, 1024]
    assert [job.samples for job in made if job.load.concurrency == 64] == [40 * curves.samples]

    curves.benchmark["points"][128] = {"engine": {"started_with": "vllm serve other"}}
    assert (users(curves.complete()), users(curves.probes)) == ([128], [128])

    curves.speed = 0.9
    assert users(curves.complete(again="r128")) == [128]
    plan = curves.executor.plan
    (point,) = (one for one in plan.points if one.concurrency == 128)
    assert [row.counts for row in plan.history(point)] == [False, True, False]


def test_a_point_that_ends_too_soon_is_sized_again_unless_its_passes_are_given(curves):
    curves.benchmark |= {"points": dict.fromkeys(LISTED), "curve": {"steady": False}}
    curves.stop_after = 0
    with pytest.raises(KeyboardInterrupt):
        curves.complete()
    curves.stop_after, curves.speed = None, 2
    assert users(curves.complete()).count(1024) == 2
    curves.benchmark["points"][1024] = {"passes": 1}
    with pytest.raises(RunFailed, match="must last 20 min"):
        curves.complete()


def test_a_budget_that_no_curve_fits_stops_the_campaign_before_any_point(curves):
    curves.use_samples(13368)
    curves.speed, curves.benchmark["curve"] = 0.1, {"hours": 2}
    with pytest.raises(BadInput, match="On this engine, the shortest legal curve takes"):
        curves.complete()
    assert curves.probes
    assert curves.points == []


def test_a_changed_target_is_held_against_the_first_point_that_misses_it(curves):
    curves.rules["models"][LLAMA]["accuracy"] = {"rouge1": {"reference": 50}}
    with pytest.raises(RunFailed, match="misses its target: rouge1"):
        curves.complete()
    assert sum(bool(job.accuracy) for job in curves.points) == 1


@pytest.mark.whole_campaign
def test_their_checker_stops_a_bad_point_and_passes_a_whole_curve(
    checked_curves, endpoints_checker
):
    curves = checked_curves
    curves.use_samples(13368)
    curves.benchmark["points"], curves.rouge["rouge1"] = LISTED, "30"
    curves.rouge["gen_len"] = "8167644"
    with pytest.raises(RunFailed, match=r"fails MLCommons' checker: .*rouge1"):
        curves.complete()
    so_far = of_curve(curves.workdir, Progress())
    assert so_far.subject.standing.state == "stopped"
    assert len(so_far.curves[0].points) == len(curves.points) < 7

    curves.rouge["rouge1"] = "38.8"
    curves.complete(retry_failed=True)
    curves.engine["urls"] = ["http://127.0.0.1:0"]  # the machine has gone
    curves.engine["stall_seconds"] = 0.01
    bundled, page = submit_curve(curves.load(), curves.workdir, Options(), Progress())
    done = bundled.packaged
    assert [finding for finding in done.report.findings if finding.severity == "error"] == []
    assert sum(" runs create " in line for line in done.upload) == 7
    assert "Ready to submit" in page.read_text()
    with tarfile.open(done.tarball) as packed:
        (name,) = (name for name in packed.getnames() if name.endswith("r1024/point.yaml"))
        point = yaml.safe_load(packed.extractfile(name))
        assert any(name.endswith("/files/rules.yaml") for name in packed.getnames())
    assert (point["offline"], point["seed_set"]) == ("elected", "A")
    assert point["warmup"]["requests_completed"] > 0


def test_nothing_runs_with_lapsed_seeds_or_blank_declarations(curves):
    curves.file["cohort"] = "2027-01-C0"
    del curves.system["declared"]["cooling"], curves.system["power"]
    with pytest.raises(Error, match="There are 3 problems") as refusal:
        curves.complete()
    assert all(word in str(refusal.value) for word in ("lapsed", "cooling", "rated power"))
    assert curves.jobs == []
    assert curves.problems(rehearse=True) == ""
