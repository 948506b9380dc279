"""Places points where a step curve gains most area, with at least one in each region."""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping
from itertools import accumulate
from typing import Protocol

from mlperf_submit.suites.endpoints.regions import Region, Regions

# Engines pad a batch to such sizes, and replicas share them evenly. So a few users fewer are served
# no faster, which probes are too far apart to show.
_ROUND = (2, 4, 6, 8, 12, 16, 24, *(n << shift for shift in range(3, 19) for n in (4, 5, 6, 7)))


class Shape(Protocol):
    def system_tps(self, concurrency: int) -> float: ...

    def interactivity(self, concurrency: int) -> float: ...


def area(points: Iterable[tuple[float, float]]) -> float:
    """The area under the step curve of these pairs of interactivity and throughput.

    At each interactivity, the curve is the best throughput of a point that is at least as fast.
    """
    total = height = 0.0
    for interactivity, throughput in sorted(points, reverse=True):
        total += interactivity * max(0, throughput - height)
        height = max(height, throughput)
    return total


class Candidates:
    """The concurrencies from which a curve of `count` points is chosen, given its two ends."""

    def __init__(
        self, regions: Regions, fixed: Collection[int], count: int, among: Iterable[int] = _ROUND
    ) -> None:
        low, high = regions.c_min, regions.c_max
        self.fixed = {low, high, *fixed}
        self.count = count
        chosen = self.fixed | {concurrency for concurrency in among if low < concurrency < high}
        for span in map(regions.span, (Region.LOW, Region.MEDIUM)):
            if span and not any(concurrency in span for concurrency in chosen):
                chosen.add(span[-1])
        if len(chosen) < count:
            chosen |= {low + (high - low) * step // count for step in range(count)}
        self.all = sorted(chosen)
        borders = list(regions.ends.values())[:-1]
        self._ranks = [bisect_left(borders, c) for c in self.all]  # as `Region` has them in order

    @property
    def can_be_legal(self) -> bool:
        needed = set(range(list(Region).index(Region.MARGIN)))
        covered = {rank for c, rank in zip(self.all, self._ranks, strict=True) if c in self.fixed}
        least = len(self.fixed) + len(needed - covered)
        return needed <= set(self._ranks) and least <= self.count <= len(self.all)

    def best(self, shape: Shape, costs: Mapping[int, float]) -> tuple[int, ...]:
        """Choose the legal points with the most area, less each one's cost as a share of that.

        A point adds its interactivity times the throughput that it gains over the one before. So
        the best curve up to each candidate follows from those with one point fewer.
        """
        heights = list(accumulate(map(shape.system_tps, self.all), max))
        widths = list(accumulate(map(shape.interactivity, reversed(self.all)), max))[::-1]
        whole = area(zip(widths, heights, strict=True))
        best: dict[int, tuple[float, tuple[int, ...]]] = {0: (0, (self.all[0],))}  # by last index
        for _ in range(self.count - 1):
            longer: dict[int, tuple[float, tuple[int, ...]]] = {}
            for last, (worth, points) in best.items():
                for new in range(last + 1, len(self.all)):
                    if self._ranks[new] > self._ranks[last] + 1:  # that would skip a region
                        break
                    concurrency = self.all[new]
                    gain = widths[new] * (heights[new] - heights[last]) / whole
                    total = worth + gain - costs.get(concurrency, 0)
                    if total > longer.get(new, (-math.inf,))[0]:
                        longer[new] = (total, (*points, concurrency))
                    if concurrency in self.fixed:
                        break
            best = longer
        return best[len(self.all) - 1][1]
