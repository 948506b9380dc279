"""Chooses the short runs that find an engine's curve, and estimates the curve from them."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from mlperf_submit.suites.endpoints.goal import Choices, Load
from mlperf_submit.suites.endpoints.measurement import Measurement
from mlperf_submit.suites.endpoints.regions import ULTRA_LOW_END

MOST_PROBES = 14
LEAST_C_MAX = 40  # the working group must approve 33, and the regions need some room

_ROUNDS = 3  # samples for each user, so that the median request meets a full engine
_AGENTIC_ROUNDS = 2
_LEVEL = 0.98  # of the best throughput, which the highest point reaches
_FLAT = 1.05  # throughput has levelled off when twice the users give less than this
_STEEP = 1.7  # while they give more than this, the next probe has four times as many
_NARROW = 1.2  # probes this close are not divided
_LOWEST_PROBE = 4


@dataclass(frozen=True)
class Probe:
    """A run to make. An agentic one can stop when its first user has no trajectory left."""

    concurrency: int
    samples: int  # to issue. This may be more than one pass, and need not be whole passes.


class Estimate:
    """What long runs would give at any concurrency, going by the runs that were made.

    Of two runs at one concurrency, the later counts.
    """

    def __init__(self, load: Load, runs: Sequence[Measurement]) -> None:
        self.load = load
        self.answer_tokens = sum(r.output_tokens for r in runs) / sum(r.requests for r in runs)
        latest = {run.concurrency: run for run in runs}
        self.probed = sorted(latest)
        # Seconds for each of a user's tokens, which grow about in line with the users.
        self._with_waits = [self._token_seconds(latest[c]) for c in self.probed]
        speeds = (latest[c].interactivity(load.is_agentic) for c in self.probed)
        self._as_scored = [
            1 / speed if speed else seconds
            for speed, seconds in zip(speeds, self._with_waits, strict=True)
        ]

    def system_tps(self, concurrency: int) -> float:
        return concurrency / self._between(self._with_waits, concurrency)

    def interactivity(self, concurrency: int) -> float:
        return 1 / self._between(self._as_scored, concurrency)

    def samples_a_second(self, concurrency: int) -> float:
        requests = (self.load.turns or self.load.samples) / self.load.samples
        return self.system_tps(concurrency) / (requests * self.answer_tokens)

    @property
    def peak(self) -> int:
        """The probe with the best throughput."""
        return max(self.probed, key=self.system_tps)

    @property
    def level(self) -> int:
        """The least concurrency that comes within 2% of the best throughput."""
        wanted = _LEVEL * self.system_tps(self.peak)
        reached = next(c for c in self.probed if self.system_tps(c) >= wanted)
        return bisect_left(range(reached), wanted, lo=1, key=self.system_tps)

    @property
    def has_levelled(self) -> bool:
        top = self.probed[-1]
        return top >= 2 * self.probed[0] and self.gain_up_to(top) < _FLAT

    def gain_up_to(self, concurrency: int) -> float:
        """The throughput there, over that with half the users."""
        return self.system_tps(concurrency) / self.system_tps(max(1, concurrency // 2))

    def _token_seconds(self, run: Measurement) -> float:
        """Take the median request, as much of a short run is spent waiting for its last answers.

        The client leaves that tail out of an agentic run, whose users also wait for tools.
        """
        if self.load.is_agentic or not run.tpot_p50_ms:
            return run.concurrency / run.system_tps
        later_tokens = max(0, self.answer_tokens - 1)
        answer_ms = run.ttft_p50_ms + run.tpot_p50_ms * max(1, later_tokens)
        return answer_ms / 1000 / self.answer_tokens

    def _between(self, values: Sequence[float], concurrency: int) -> float:
        """Below the probes, no user is any faster. Above them, throughput is no higher."""
        if concurrency <= self.probed[0]:
            return values[0]
        if concurrency >= self.probed[-1]:
            return values[-1] * concurrency / self.probed[-1]
        after = bisect_left(self.probed, concurrency)
        low, high = self.probed[after - 1 : after + 1]
        share = (concurrency - low) / (high - low)
        return values[after - 1] + share * (values[after] - values[after - 1])


def ceiling(load: Load, choices: Choices) -> int:
    """The highest concurrency that the planner may choose."""
    if choices.dedicated_offline:
        return min(load.most_concurrency, load.samples - 1)
    return load.most_concurrency


def next_probe(load: Load, choices: Choices, probes: Sequence[Measurement]) -> Probe | None:
    """Choose the probe to make after these, or None when the curve can be planned.

    A point that the user listed is probed itself, so that it can have its own engine settings.
    """
    estimate = Estimate(load, probes) if probes else None
    done = {probe.concurrency for probe in probes}
    concurrency = None
    if not choices.is_listed and len(done - set(choices.points)) < MOST_PROBES:
        concurrency = _explored(estimate, choices, choices.c_max or ceiling(load, choices))
    concurrency = concurrency or min(set(choices.points) - done, default=None)
    if concurrency is None:
        return None
    samples = concurrency * (_AGENTIC_ROUNDS if load.is_agentic else _ROUNDS)
    if estimate:
        samples = max(samples, round(load.probe_seconds * estimate.samples_a_second(concurrency)))
    return Probe(concurrency, samples)


def _explored(estimate: Estimate | None, choices: Choices, most: int) -> int | None:
    """Go up until throughput levels off, then once far down, then close in on the knee."""
    if estimate is None:
        return min(ULTRA_LOW_END, most)
    top = estimate.probed[-1]
    if top < most and not estimate.has_levelled:
        is_steep = len(estimate.probed) > 1 and estimate.gain_up_to(top) > _STEEP
        return min(most, top * (4 if is_steep else 2))
    lowest = choices.c_min or _LOWEST_PROBE
    if lowest < estimate.probed[0]:
        return lowest
    level = estimate.level
    gaps = [(low, high) for low, high in pairwise(estimate.probed) if low < level <= high]
    # Where throughput falls, as when the KV cache is full, the peak may be anywhere before that.
    fallen = _LEVEL * estimate.system_tps(estimate.peak)
    gaps += [
        (low, high)
        for low, high in pairwise(estimate.probed)
        if low == estimate.peak and estimate.system_tps(high) < fallen
    ]
    wide = [(low, high) for low, high in gaps if high > max(low * _NARROW, low + 1)]
    if not wide:
        return None
    low, high = max(wide, key=lambda gap: gap[1] / gap[0])
    return max(low + 1, round(math.sqrt(low * high)))
