"""Sets each result beside others of its benchmark and scenario, per accelerator."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mlperf_submit.report.model import LOADGEN, MODEL, SYSTEM, Result

_MOST_PEERS = 8
_MOST_ALIKE = 3
_NOT_SET = "not set"
_ONLY_IF_KNOWN = (SYSTEM, MODEL, LOADGEN)  # a summary lacks most of these, though they were set
# A chip's model, such as H100, MI355X or 6980P, among the many ways to write the rest of its name.
_MODEL = re.compile(r"\b(?!HBM|GDDR|SXM|NVL|\d+G|X\d)[A-Z]*\d{1,5}[A-Z]*\b")


@dataclass(frozen=True)
class Difference:
    group: str
    name: str
    ours: str
    theirs: str


@dataclass(frozen=True)
class Comparison:
    own: Result
    peers: tuple[Result, ...]  # those that are shown, the best first
    found: int  # how many there are in all
    ahead: int  # how many of those are better than ours
    nearest: Result

    @property
    def ranked(self) -> list[Result]:
        return sorted((self.own, *self.peers), key=_merit, reverse=True)

    @property
    def differences(self) -> list[Difference]:
        return list(_differences(self.own, self.nearest))

    def ratio(self, peer: Result) -> float:
        """Over 1 where ours is the better."""
        return _merit(self.own) / _merit(peer)


def figure_of(result: Result) -> float:
    """What is compared: the rate per accelerator, or else the score as it is."""
    assert result.score
    return result.per_accelerator or result.score.value


def matching(others: Sequence[Result], words: Sequence[str]) -> list[Result]:
    def text(result: Result) -> str:
        system = result.system
        return f"{system.division} {system.submitter} {system.id} {system.chip}".casefold()

    return [other for other in others if all(word.casefold() in text(other) for word in words)]


def compare(results: Sequence[Result], others: Sequence[Result]) -> list[Comparison]:
    """A result with nothing like it among `others` gets no comparison."""
    comparisons = []
    for own in (result for result in results if _basis(result)):
        peers = [other for other in others if _basis(other) == _basis(own)]
        peers = [peer for peer in peers if peer.status == "valid"] or peers
        peers = [peer for peer in peers if peer.system.division == own.system.division] or peers
        peers = [peer for peer in peers if _identity(peer) != _identity(own)] or peers
        if peers:
            comparisons.append(_comparison(own, sorted(peers, key=_merit, reverse=True)))
    return comparisons


def _basis(result: Result) -> tuple[object, ...] | None:
    """Equal for results whose figures mean the same."""
    if not (result.score and 1e-9 < result.score.value < 1e18):
        return None
    unit = result.score.unit.replace("queries", "samples")
    return result.official, result.scenario, unit, result.per_accelerator is None


def _identity(result: Result) -> tuple[object, ...]:
    """A published result is in its own round's summary."""
    return result.round, result.system.submitter, result.system.id, figure_of(result)


def _merit(result: Result) -> float:
    return figure_of(result) if result.is_rate else 1 / figure_of(result)


def _comparison(own: Result, peers: list[Result]) -> Comparison:
    """Shows the best on the same chip, then the best on each other chip, then any others."""
    alike = [n for n, peer in enumerate(peers) if _chip(peer) == _chip(own)]
    best_of_each = {_chip(peer): n for n, peer in reversed(list(enumerate(peers)))}
    same = (n for n in alike if peers[n].system.id == own.system.id)  # as in last round's tree
    closest = min(range(len(peers)), key=lambda n: abs(math.log(_merit(peers[n]) / _merit(own))))
    nearest = (*same, *alike, closest)[0]
    order = (nearest, *alike[:_MOST_ALIKE], *sorted(best_of_each.values()), *range(len(peers)))
    shown = sorted(list(dict.fromkeys(order))[:_MOST_PEERS])
    ahead = sum(_merit(peer) > _merit(own) for peer in peers)
    return Comparison(own, tuple(peers[n] for n in shown), len(peers), ahead, peers[nearest])


def _chip(result: Result) -> str:
    name = result.system.chip.upper().replace("_", " ")
    return found[0] if (found := _MODEL.search(name)) else name


def _differences(own: Result, other: Result) -> Iterator[Difference]:
    ours, theirs = ({SYSTEM: r.system.settings, **r.settings} for r in (own, other))
    for group in (group for group in ours if group in theirs):
        for name in {**ours[group], **theirs[group]}:
            values = ours[group].get(name, _NOT_SET), theirs[group].get(name, _NOT_SET)
            is_known = _NOT_SET not in values or group not in _ONLY_IF_KNOWN
            differs = values[0].strip().casefold() != values[1].strip().casefold()
            if is_known and differs and not name.endswith("_rng_seed"):  # which the round sets
                yield Difference(group, name, *values)
