"""Parsers for a submission's files. They keep line numbers, and raise `BadInput` on damage."""

from typing import Any, TypeGuard


def is_number(value: Any) -> TypeGuard[float]:
    """A number that is safe to calculate with: no NaN, infinity or boolean."""
    return type(value) in (int, float) and abs(value) < 1e30
