"""TEST01: the responses in a performance run are those of the accuracy run, or score as well."""

import hashlib
from collections import Counter
from pathlib import Path

from mlperf_check import layout
from mlperf_check.logs.responses import read_responses
from mlperf_check.logs.scores import parse_scores
from mlperf_submit.audit import speed
from mlperf_submit.audit.verdict import Case, Verdict, report
from mlperf_submit.runs import ACCURACY

_COUNTS = (
    *("num_acc_log_entries", "num_acc_log_duplicate_keys", "num_acc_log_data_mismatch"),
    *("num_perf_log_entries", "num_perf_log_qsl_idx_match", "num_perf_log_data_mismatch"),
    "num_missing_qsl_idxs",
)


def verify(case: Case) -> Verdict:
    baseline = case.folders[ACCURACY] / layout.ACCURACY_LOG
    counts, sampled = _compare(baseline, case.responses)
    is_same = bool(sampled) and not counts["num_perf_log_data_mismatch"]
    timed = speed.verify(case)
    lines = {name: counts[name] for name in _COUNTS}
    files = {**timed.files, "verify_accuracy.txt": report(lines, passed=is_same, joint=" = ")}
    if not sampled:
        return Verdict(files, (*timed.failures, "it logged no sample that the accuracy run has"))
    if is_same:
        return Verdict(files, timed.failures, timed.misses)
    scores = {
        "baseline": case.score(baseline, sampled),
        "compliance": case.score(case.responses, None),
    }
    files |= {f"accuracy/{name}_accuracy.txt": text for name, text in scores.items()}
    return Verdict(files, timed.failures, (*timed.misses, *_gaps(case, *scores.values())))


def _compare(baseline: Path, audited: Path) -> tuple[Counter[str], set[int]]:
    """Whole responses, by their digests. The official script compares only their first bytes."""
    counts = Counter[str]()
    sampled = set[int]()
    known = dict[int, bytes]()
    for response in read_responses(baseline):
        counts["num_acc_log_entries"] += 1
        counts["num_acc_log_duplicate_keys"] += response.qsl_idx in known
        digest = _digest(response.data)
        counts["num_acc_log_data_mismatch"] += known.setdefault(response.qsl_idx, digest) != digest
    for response in read_responses(audited):
        counts["num_perf_log_entries"] += 1
        if response.qsl_idx in known:
            sampled.add(response.qsl_idx)
            counts["num_perf_log_qsl_idx_match"] += 1
            differs = known[response.qsl_idx] != _digest(response.data)
            counts["num_perf_log_data_mismatch"] += differs
        else:
            counts["num_missing_qsl_idxs"] += 1
    return counts, sampled


def _digest(data: str) -> bytes:
    return hashlib.sha256(data.encode()).digest()


def _gaps(case: Case, baseline: str, audited: str) -> list[str]:
    targets = case.rules.targets(case.scenario)
    theirs, ours = (
        {reading.metric: reading.value for reading in parse_scores(text, targets).readings}
        for text in (baseline, audited)
    )
    return [
        f"its responses differ, and {metric} is {ours.get(metric)} against {theirs.get(metric)}"
        for metric in targets
        if not ours.get(metric)
        or abs(1 - theirs.get(metric, 0) / ours[metric]) * 100
        > case.rules.test01_allowance(metric, case.name)
    ]
