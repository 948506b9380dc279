"""Judges one point as it ends, with MLCommons' checker."""

import json

from mlperf_check import manifest
from mlperf_submit.campaign.endpoints.contents import curve_of, submission_of
from mlperf_submit.campaign.endpoints.plan import CurvePlan, Point
from mlperf_submit.campaign.endpoints.runner import figures_of, measurement_of
from mlperf_submit.drivers.endpoints.result import read_scores
from mlperf_submit.progress import Progress
from mlperf_submit.runs import POINT_FILES
from mlperf_submit.store.records import Judged, Judgement
from mlperf_submit.store.runs import Attempt
from mlperf_submit.suites.endpoints import their_checker
from mlperf_submit.suites.endpoints.checking import judge_point

# Its findings about the run itself. Any other is mended in the system file, with no new run.
_OF_THE_RUN = ("accuracy", "agentic-", "metric-", "min-query", "result-", "sample-", "stream")


def judge(plan: CurvePlan, point: Point, attempt: Attempt, progress: Progress) -> Judgement:
    """A rehearsal's points cannot meet the targets, so only its whole bundle is checked."""
    figures = figures_of(measurement_of(attempt.record), is_agentic=plan.load.is_agentic)
    note = "; ".join([figures, *_scores(attempt)])
    if not plan.campaign.scale.is_judged:
        return Judgement(outcome=Judged.MISSED_AT_THIS_SCALE, note=note, files={})
    basis = manifest.fingerprint({**attempt.record.files, "checker": their_checker.version()})
    if attempt.judgement and attempt.judgement.basis == basis:
        return attempt.judgement
    curve = curve_of(plan, {point.scenario.name: attempt})
    findings = judge_point(submission_of(plan), curve, curve.points[0], progress)
    errors = [one for one in findings if one.severity == "error"]
    failures = [one for one in errors if one.code.startswith(_OF_THE_RUN)]
    for finding in findings:
        if finding not in failures:
            progress.note(f"warning: {point.name}: {finding.message} [{finding.code}]")
    if failures:
        causes = "; ".join(one.message.rstrip(".") for one in failures)
        note = f"fails MLCommons' checker: {causes}"
    outcome = Judged.FAILED if failures else Judged.PASSED
    return Judgement(outcome=outcome, note=note, files={}, basis=basis)


def _scores(attempt: Attempt) -> list[str]:
    told = []
    for name, found in read_scores(attempt.folder / POINT_FILES).items():
        name = "inline score" if name == "performance" else name
        scores = found.score if isinstance(found.score, dict) else {name: found.score}
        told.append(", ".join(f"{metric} {_short(value)}" for metric, value in scores.items()))
    return told


def _short(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else json.dumps(value).strip('"')
