"""TEST07: the answers in a performance run, to questions of their own, are good enough."""

from mlperf_check.logs.scores import parse_scores
from mlperf_submit.audit.verdict import Case, Verdict, report


def verify(case: Case) -> Verdict:
    scores = case.score(case.responses, None)
    least = case.settings["test07_accuracy_threshold"]
    score = parse_scores(scores, ["exact_match"]).readings[0].value
    lines = {"Accuracy score": score, "Accuracy threshold": least}
    text = f"{scores}\n{report(lines, passed=score >= least)}"
    misses = [f"its score is {score:g} and must be at least {least:g}"] * (score < least)
    return Verdict({"verify_accuracy.txt": text}, misses=tuple(misses))
