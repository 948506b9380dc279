"""A result's measured figures beside their limits. Rules, tables and runs all judge by these."""

from dataclasses import dataclass

from mlperf_check.logs.accuracy import Scores
from mlperf_check.logs.detail import DetailLog
from mlperf_check.rounds import Benchmark


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None
    below: float | None = None
    line: int | None = None

    @property
    def met(self) -> bool:
        return (
            (self.at_least is None or self.value >= self.at_least)
            and (self.at_most is None or self.value <= self.at_most)
            and (self.below is None or self.value < self.below)
        )

    @property
    def limit(self) -> str:
        bounds = {"at least": self.at_least, "at most": self.at_most, "under": self.below}
        return ", ".join(
            f"{words} {self.show(bound)}" for words, bound in bounds.items() if bound is not None
        )

    def show(self, value: float) -> str:
        places = 1 if self.unit or value >= 1000 else 4
        return f"{value:,.{places}f}".rstrip("0").removesuffix(".") + f" {self.unit}".rstrip()

    def __str__(self) -> str:
        return f"{self.name} is {self.show(self.value)} and must be {self.limit}"


def throughput(log: DetailLog) -> Figure:
    offline = log["effective_scenario"].value == "Offline"
    key = "result_tokens_per_second" if offline else "result_completed_tokens_per_second"
    return Figure("Throughput", log.number(key), "tokens/s", line=log[key].line)


def latencies(log: DetailLog, benchmark: Benchmark, scenario: str) -> list[Figure]:
    """`scenario` names the folder: LoadGen's own log calls an Interactive run Server."""
    if not (limits := benchmark.token_limits.get(scenario)):
        return []
    measured = (
        ("TTFT p99", "result_first_token_99.00_percentile_latency_ns", limits.ttft_ms),
        ("TPOT p99", "result_time_per_output_token_99.00_percentile_ns", limits.tpot_ms),
    )
    return [
        Figure(name, log.number(key) / 1e6, "ms", below=limit, line=log[key].line)
        for name, key, limit in measured
    ]


def accuracy(scores: Scores, benchmark: Benchmark, division: str) -> list[Figure]:
    """The open division reports its accuracy and has no target."""
    return [
        Figure(
            name,
            scores.values[name],
            at_least=None if division == "open" else target.low,
            at_most=None if division == "open" else target.high,
            line=scores.lines[name],
        )
        for name, target in benchmark.accuracy.items()
        if name in scores.values
    ]


def why_invalid(log: DetailLog, benchmark: Benchmark, scenario: str) -> tuple[str, str] | None:
    """The reason why LoadGen calls a performance run INVALID and what to try, or None."""
    if log["result_validity"].value == "VALID":
        return None
    if log.get("result_min_duration_met") is False:
        fix = "Raise target_qps, so that LoadGen issues enough samples."
        if rate := log.get("result_samples_per_second"):
            fix = f"Set target_qps to the measured rate, {rate}, or a little more."
        return "it ended before the minimum duration", fix
    if missed := [figure for figure in latencies(log, benchmark, scenario) if not figure.met]:
        return str(missed[0]), "Lower target_qps."
    if log.get("early_stopping_met") is False:
        return (
            "it has too few queries to show that the 99th percentile is within the limits",
            "Run for longer, or lower target_qps.",
        )
    return "a constraint was not met", "See the reasons in mlperf_log_summary.txt."
