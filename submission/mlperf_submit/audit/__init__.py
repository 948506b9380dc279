"""Audit tests. Their LoadGen settings are in the round; each verdict is one module here."""

from mlperf_check.logs.detail import DetailLog
from mlperf_check.rounds import Benchmark, Round
from mlperf_submit.audit import speed, test01, test06, test07, test09
from mlperf_submit.audit.verdict import Audit, Case, Verdict
from mlperf_submit.errors import BadInput
from mlperf_submit.runs import ACCURACY, PERFORMANCE

__all__ = ["AUDITS", "Case", "Verdict", "judged_against", "test_of"]

AUDITS = {
    "TEST01": Audit(test01.verify, against=(PERFORMANCE, ACCURACY)),
    "TEST04": Audit(speed.verify, against=(PERFORMANCE,)),
    "TEST06": Audit(test06.verify),
    "TEST07": Audit(test07.verify),
    "TEST09": Audit(test09.verify),
}


def judged_against(kind: str) -> tuple[str, ...]:
    return AUDITS[kind].against if kind in AUDITS else ()


def test_of(log: DetailLog, round_: Round, benchmark: Benchmark) -> str | None:
    """The audit test whose settings a performance run's log shows, if it shows any."""
    target, same = (
        log.get(f"effective_{name}") or 0
        for name in ("accuracy_log_sampling_target", "performance_issue_same")
    )
    if not target and not same:
        return None
    settings = {test: round_.audit(benchmark, test) for test in benchmark.audits}
    similar = [t for t, own in settings.items() if own.get("performance_issue_same", 0) == same]
    exact = [t for t in similar if settings[t].get("accuracy_log_sampling_target", 0) == target]
    if len(fitting := exact or similar) == 1:
        return fitting[0]
    message = "An audit.config was in force, and it is none of this benchmark's audit tests."
    raise BadInput(message, "Make the run again, without a stray audit.config.", log.path)
