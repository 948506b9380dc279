"""A plot's data, and its geometry. templates/report/plot.html.j2 draws it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

Point = tuple[float, float]
Tone = Literal["main", "second", "good", "bad", "warn", "quiet"]

WIDTH, HEIGHT = 360, 220
LEFT, RIGHT, TOP, BOTTOM = 56, 346, 14, 178

_LETTER, _LINE = 6, 11  # the room that a label takes
_PLAUSIBLE = 1e18  # a damaged log can hold any number
_PREFIXES = ((1e9, "G"), (1e6, "M"), (1e3, "k"))


@dataclass(frozen=True)
class Series:
    points: Sequence[Point]
    shape: Literal["line", "marked line", "dots", "points", "crosses", "band"] = "line"
    tone: Tone = "main"
    label: str = ""  # for the legend


@dataclass(frozen=True)
class Rule:
    """A level across the plot, such as a limit."""

    value: float
    label: str
    tone: Tone = "bad"


@dataclass(frozen=True)
class Label:
    """A text above a point, and to its right."""

    point: Point
    text: str


@dataclass(frozen=True)
class Axis:
    label: str
    ticks: Sequence[tuple[float, str]]  # the first and the last are its ends

    def share(self, value: float) -> float:
        low, high = self.ticks[0][0], self.ticks[-1][0]
        return min(1, max(0, (value - low) / (high - low)))


@dataclass(frozen=True)
class Plot:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    rules: Sequence[Rule] = ()
    caption: str = ""
    labels: Sequence[Label] = ()

    def across(self, value: float) -> float:
        return round(LEFT + self.x.share(value) * (RIGHT - LEFT), 1)

    def down(self, value: float) -> float:
        return round(BOTTOM - self.y.share(value) * (BOTTOM - TOP), 1)

    def placed(self, series: Series) -> list[Point]:
        return [(self.across(x), self.down(y)) for x, y in series.points]

    def corner(self, label: Label) -> Point:
        """Where its text begins."""
        x, y = label.point
        return min(self.across(x) + 3, WIDTH - _LETTER * len(label.text)), self.down(y) - 4

    def apart(self, labels: Iterable[Label]) -> list[Label]:
        """Leave out each label that would run into an earlier one."""
        kept: list[Label] = []
        for label in labels:
            if not any(self._collide(label, other) for other in kept):
                kept.append(label)
        return kept

    def _collide(self, *two: Label) -> bool:
        left, right = sorted(two, key=self.corner)
        (x, y), (other_x, other_y) = self.corner(left), self.corner(right)
        return other_x - x < _LETTER * len(left.text) and abs(other_y - y) < _LINE


def axis(label: str, values: Iterable[float], *, least_step: float = 0) -> Axis:
    """Round ticks that take in all the values. Add 0 to them for an axis that starts there."""
    known = [value for value in values if abs(value) < _PLAUSIBLE] or [0]
    low = min(known)
    high = max(known)
    if high - low <= max(abs(high) * 1e-4, 1e-9):
        low, high = (low - abs(low) / 10, high + abs(high) / 10) if abs(high) > 1e-6 else (0, 1)
    rough = max((high - low) / 5, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
    places = [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]
    top = max(abs(low), abs(high))
    size, prefix = next(((s, p) for s, p in _PREFIXES if top >= 10 * s), (1, ""))
    return Axis(label, [(at, f"{at / size:,.6g}{prefix}" if at else "0") for at in places])


def heights(series: Iterable[Series]) -> list[float]:
    """Their values and 0, so that a difference looks no bigger than it is."""
    return [0, *(y for one in series for _, y in one.points)]
