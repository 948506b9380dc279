"""The figures of one run at one concurrency, from the client's result_summary.json."""

from dataclasses import dataclass

from mlperf_check.figures import NS_PER_MS
from mlperf_check.files import Fields, is_number
from mlperf_submit.errors import BadInput


@dataclass(frozen=True)
class Measurement:
    """A probe or a point. A latency that the run does not report is 0."""

    concurrency: int
    seconds: float
    requests: int  # that were completed. An agentic run counts each turn.
    output_tokens: float
    request_seconds: float  # the sum of the requests' latencies
    ttft_p50_ms: float
    ttft_p90_ms: float
    tpot_p50_ms: float
    tpot_p90_ms: float

    @property
    def system_tps(self) -> float:
        return self.output_tokens / self.seconds

    def interactivity(self, is_agentic: bool) -> float | None:
        """Tokens a second for each user: `e2e_avg_interactivity`, or else `tps_per_user`."""
        if is_agentic:
            return self.output_tokens / self.request_seconds if self.request_seconds else None
        return 1000 / self.tpot_p90_ms if self.tpot_p90_ms else None


def read_measurement(concurrency: int, summary: Fields) -> Measurement:
    """Read a summary as MLCommons' checker does. One without any answer is an error."""

    def positive(*keys: str) -> float:
        if (value := summary.number(*keys)) < 1:
            message = f"{'.'.join(keys)} is {value}, so the run measured nothing."
            raise BadInput(message, "Make the run again.", summary.path, summary.line(*keys))
        return value

    def ms(series: str, percentile: int) -> float:
        found = (summary.get(series, "percentiles", f"{percentile}{end}") for end in (".0", ""))
        return next((ns / NS_PER_MS for ns in found if is_number(ns) and ns >= 1), 0)

    total = summary.get("latency", "total")
    return Measurement(
        concurrency,
        seconds=positive("duration_ns") / 1e9,
        requests=int(positive("n_samples_completed")),
        output_tokens=positive("output_sequence_lengths", "total"),
        request_seconds=total / 1e9 if is_number(total) and total >= 1 else 0,
        ttft_p50_ms=ms("ttft", 50),
        ttft_p90_ms=ms("ttft", 90),
        tpot_p50_ms=ms("tpot", 50),
        tpot_p90_ms=ms("tpot", 90),
    )
