"""TEST09: the answers in a performance run are about as long as the reference's."""

from mlperf_check.logs.responses import read_responses
from mlperf_submit.audit.verdict import Case, Verdict, report

_DIGITS_PER_TOKEN = 8


def verify(case: Case) -> Verdict:
    lengths = [len(found.data) // _DIGITS_PER_TOKEN for found in read_responses(case.responses)]
    low, high = (case.settings[f"test09_{end}_output_tokens"] for end in ("min", "max"))
    mean = sum(lengths) / max(1, len(lengths))
    lines = {
        "Total samples": len(lengths),
        "Mean output tokens": f"{mean:.2f}",
        "Min threshold": low,
        "Max threshold": high,
    }
    files = {"verify_output_len.txt": report(lines, passed=low <= mean <= high)}
    if not lengths:
        return Verdict(files, ("no response was logged",))
    miss = f"its answers have {mean:.2f} tokens on average, and must have {low:g} to {high:g}"
    return Verdict(files, misses=() if low <= mean <= high else (miss,))
