"""Plots over time, from the files that a campaign records beside each run."""

import csv
import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from mlperf_submit.report.plot import Plot, Point, Series, axis, heights
from mlperf_submit.runs import CLIENT, GPUS, METRICS

_MOST_POINTS = 120
_FEWEST_READINGS = 3
_ENOUGH_SCRAPES = 6  # with fewer, the client's own count says more

Row = dict[str, str]
Trace = list[Point]  # the readings of one source, as times and values


def over_time(folder: Path) -> Iterator[Plot]:
    metrics, client, gpus = (_rows(folder / name) for name in (METRICS, CLIENT, GPUS))
    by_name = defaultdict(list)
    for row in metrics:
        by_name[row.get("name")].append(row)

    def served(name: str) -> list[Trace]:
        return _traces(by_name[f"vllm:{name}"], "value", "server", "labels")

    generated = served("generation_tokens_total")
    received = _traces(client, "tokens")
    start = min((t[0][0] for t in (*generated, *received, *_traces(gpus, "time"))), default=0)
    if generated and (len(generated[0]) >= _ENOUGH_SCRAPES or not received):
        tokens = _rate(generated)
        source = "Tokens that the servers generated, by their counters."
    else:
        tokens = _rate(received)
        source = "Tokens in the answers that the harness had received."
    yield from _plot("Throughput", "tokens/s", [Series(tokens)], start, source)

    queue = [
        Series(_total(served("num_requests_running")), label="running"),
        Series(_total(served("num_requests_waiting")), tone="second", label="waiting"),
    ]
    yield from _plot("Requests in the engine", "requests", queue, start)
    cache = [[(t, v * 100) for t, v in trace] for trace in served("kv_cache_usage_perc")]
    yield from _plot("KV cache in use", "%", _spread(cache), start, top=100)
    busy, watts = (_spread(_traces(gpus, column, "gpu")) for column in ("busy_percent", "watts"))
    yield from _plot("GPU use", "% busy", busy, start, top=100)
    yield from _plot("GPU power", "W for each GPU", watts, start, _throttling(gpus))


def _plot(
    title: str, unit: str, series: list[Series], start: float, caption: str = "", top: float = 0
) -> Iterator[Plot]:
    if not (series := [one for one in series if len(one.points) > 1]):
        return
    seconds = max(time for one in series for time, _ in one.points) - start
    size, name = (60, "minutes") if seconds > 300 else (1, "seconds")
    series = [
        Series([((t - start) / size, y) for t, y in s.points], s.shape, s.tone, s.label)
        for s in series
    ]
    y = axis(unit, [*heights(series), top], least_step=unit == "requests")
    yield Plot(title, axis(f"{name} into the run", [0, seconds / size]), y, series, (), caption)


def _rows(path: Path) -> list[Row]:
    """A run that is under way, or was killed, may have left half a line."""
    with suppress(OSError, csv.Error):
        whole = path.read_text("utf-8", "replace").rpartition("\n")[0]
        return list(csv.DictReader(whole.splitlines(), restval=""))
    return []


def _traces(rows: Iterable[Row], column: str, *source: str) -> list[Trace]:
    found: dict[object, dict[float, float]] = defaultdict(dict)
    for row in rows:
        with suppress(KeyError, ValueError):  # a GPU leaves blank what it does not measure
            time = float(row["time"])
            value = float(row[column])
            if math.isfinite(time + value):
                found[tuple(row[name] for name in source)][time] = value
    return [sorted(trace.items()) for trace in found.values() if len(trace) >= _FEWEST_READINGS]


def _edges(traces: Sequence[Trace]) -> list[float]:
    """Even steps over the time of all the traces, none finer than their readings."""
    first = min(t[0][0] for t in traces)
    last = max(t[-1][0] for t in traces)
    steps = min(_MOST_POINTS, max(map(len, traces)) - 1)
    return [first + (last - first) * n / steps for n in range(steps + 1)]


def _at(trace: Trace, time: float) -> float:
    after = min(max(bisect_right(trace, (time,)), 1), len(trace) - 1)
    (t0, v0), (t1, v1) = trace[after - 1], trace[after]
    return v0 + (v1 - v0) * min(1, max(0, (time - t0) / (t1 - t0)))


def _rate(counters: Sequence[Trace]) -> Trace:
    if not counters:
        return []
    totals = [(time, sum(_at(c, time) for c in counters)) for time in _edges(counters)]
    return [
        ((t0 + t1) / 2, max(0, v1 - v0) / (t1 - t0))
        for (t0, v0), (t1, v1) in pairwise(totals)
        if t1 > t0
    ]


def _binned(traces: Sequence[Trace]) -> Iterator[tuple[float, list[float]]]:
    """Each trace's mean around each step, so that a dip between two steps still counts."""
    edges = _edges(traces) if traces else []
    for time in edges:
        half, means = (edges[1] - edges[0]) / 2, []
        for trace in traces:
            near = trace[bisect_right(trace, (time - half,)) : bisect_right(trace, (time + half,))]
            means.append(fmean(value for _, value in near) if near else _at(trace, time))
        yield time, means


def _total(traces: Sequence[Trace]) -> Trace:
    return [(time, sum(values)) for time, values in _binned(traces)]


def _spread(traces: Sequence[Trace]) -> list[Series]:
    steps = list(_binned(traces))
    mean = [(time, fmean(values)) for time, values in steps]
    if len(traces) < 2:
        return [Series(mean)]
    outline = [(t, max(v)) for t, v in steps] + [(t, min(v)) for t, v in reversed(steps)]
    return [
        Series(outline, "band", label="lowest to highest"),
        Series(mean, label=f"mean of {len(traces)}"),
    ]


def _throttling(gpus: Sequence[Row]) -> str:
    causes = Counter(cause for row in gpus if (cause := row.get("throttled_by")))
    return " ".join(
        f"Throttled by {cause} in {count / len(gpus):.0%} of the readings."
        for cause, count in causes.most_common(3)
    )
