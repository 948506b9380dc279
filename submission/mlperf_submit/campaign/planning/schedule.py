"""The order of the runs: cheap ones first, so that a fault shows early. Nothing here runs any."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Piece:
    name: str
    seconds: float
    server: str
    after: tuple[str, ...] = ()  # the runs that it is judged against


def cheapest_first(pieces: Sequence[Piece], running: str | None, restart: float) -> list[Piece]:
    """A run that needs another server costs `restart` seconds more. Ties keep their order."""
    waiting = list(pieces)
    ordered = []
    while waiting:
        names = {piece.name for piece in waiting}
        costs = {
            index: piece.seconds + restart * (piece.server != running)
            for index, piece in enumerate(waiting)
            if names.isdisjoint(piece.after)
        }
        ordered.append(waiting.pop(min(costs, key=costs.__getitem__)))
        running = ordered[-1].server
    return ordered
