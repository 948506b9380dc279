"""Gathers problems, so that the user learns of them all at once."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from mlperf_submit.errors import BadInput, Error, NotReady, RunFailed

T = TypeVar("T")


@dataclass
class Item:
    name: str
    errors: list[Error] = field(default_factory=list)
    warnings: list[Error] = field(default_factory=list)

    @property
    def status(self) -> str:
        return "failed" if self.errors else "warning" if self.warnings else "ok"


@dataclass
class Checklist:
    items: dict[str, Item] = field(default_factory=dict)

    def attempt(self, name: str, check: Callable[[], T]) -> T | None:
        item = self.items.setdefault(name, Item(name))
        try:
            return check()
        except Error as error:
            item.errors.append(error)
            return None

    def add(self, name: str, problems: Iterable[Error], *, as_warnings: bool = False) -> None:
        item = self.items.setdefault(name, Item(name))
        (item.warnings if as_warnings else item.errors).extend(problems)

    @property
    def errors(self) -> list[Error]:
        found = (error for item in self.items.values() for error in item.errors)
        return list({str(error): error for error in found}.values())

    def require_none(self) -> None:
        errors = self.errors
        if len(errors) == 1:
            raise errors[0]
        if errors:
            kind = next(k for k in (BadInput, NotReady, RunFailed) if _any_is(errors, k))
            listed = "\n\n".join(f"{error}\nfix: {error.fix}" for error in errors)
            names = ", ".join(item.name for item in self.items.values() if item.errors)
            message = f"There are {len(errors)} problems ({names}).\n\n{listed}\n"
            raise kind(message, "Mend each of those, and run the same command again.")


def refuse_any(name: str, problems: Iterable[Error]) -> None:
    checklist = Checklist()
    checklist.add(name, problems)
    checklist.require_none()


def _any_is(errors: list[Error], kind: type[Error]) -> bool:
    return any(isinstance(error, kind) for error in errors)
