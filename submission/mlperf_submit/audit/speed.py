"""TEST04, and the half of TEST01 that compares its speed with the scored run's."""

from mlperf_check import figures
from mlperf_check.logs.detail import read_detail
from mlperf_check.rounds.types import as_logged, plain_score
from mlperf_submit.audit.verdict import Case, Verdict, report
from mlperf_submit.runs import PERFORMANCE

_SAME = ("effective_scenario", "effective_target_latency_ns")


def verify(case: Case) -> Verdict:
    scored, audited = (read_detail(case.folders[kind]) for kind in (PERFORMANCE, case.test))
    misses = [
        f"the {name} run is INVALID"
        for name, log in (("scored", scored), (case.test, audited))
        if log["result_validity"] != "VALID"
    ]
    key = plain_score(case.scenario).key
    lines = {}
    if failures := [
        f"its {name} is not the scored run's" for name in _SAME if scored[name] != audited[name]
    ]:
        misses = []
    elif key in scored and key in audited:  # a stream that is too short has no score
        ours = figures.positive(audited, key)
        theirs = figures.positive(scored, key)
        lines = {"Reference score": theirs, "Test score": ours}
        if gap := figures.speed_gap(case.test, as_logged(case.scenario), theirs, ours):
            misses.append(f"{key} is {ours:g}, over {gap:.0%} from the scored run's {theirs:g}")
    text = report(lines, passed=not (failures or misses), joint=" = ")
    return Verdict({"verify_performance.txt": text}, tuple(failures), tuple(misses))
