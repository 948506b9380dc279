"""`cached_property` that also remembers a damaged file, so that it is not parsed again."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from mlperf_check.errors import BadInput

T = TypeVar("T")


class once(Generic[T]):
    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self._name = compute.__name__

    def __get__(self, owner: object, _: object = None) -> T:
        known = vars(owner)
        failure = f"{self._name} failed"
        if failure not in known:
            try:
                value = known[self._name] = self._compute(owner)
                return value
            except BadInput as error:
                # Not the error itself: its traceback would keep the file's content alive.
                known[failure] = type(error), error.args
        kind, arguments = known[failure]
        raise kind(*arguments)
