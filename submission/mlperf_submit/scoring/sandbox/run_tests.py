"""In the sandbox: whether a program passes its tests, under LiveCodeBench's conditions.

Those are odd, and they decide verdicts. A program that reads its input is made the body of a
function. Its standard input is an imitation, which cannot be iterated.
"""

import ast
import builtins
import io
import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

RIGHT = 86

_OPENED = "string re datetime collections heapq bisect copy math random statistics itertools functools operator io sys json"  # noqa: E501
_PRELUDE = "".join(
    [
        *(f"from {name} import *\n" for name in [*_OPENED.split(), "builtins", "typing"]),
        *(f"import {name}\n" for name in _OPENED.split()),
    ]
)


class _Input:
    def __init__(self, text: str) -> None:
        first = text.encode().partition(b"\n")[0] + b"\n"
        self.read = lambda *_: text
        self.readlines = lambda *_: text.split("\n")
        self.buffer = SimpleNamespace(read=lambda *_: text.encode(), readline=lambda *_: first)
        self._rest = io.StringIO(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rest, name)


class _Output(io.StringIO):
    def close(self) -> None:
        pass


def _load(source: str) -> dict[str, Any]:
    names: dict[str, Any] = {"__name__": "solution"}
    exec(_PRELUDE + source, names)
    return names


def _as_function(code: str) -> Callable[[], object]:
    body = ast.parse(code).body
    if isinstance(last := body[-1], ast.If) and ast.unparse(last.test) == "__name__ == '__main__'":
        body[-1:] = last.body
    imports = [node for node in body if isinstance(node, ast.Import | ast.ImportFrom)]
    wrapper = ast.parse("def _program(): pass").body[0]
    assert isinstance(wrapper, ast.FunctionDef)
    wrapper.body = [node for node in body if node not in imports]
    source = ast.unparse(ast.Module([*imports, wrapper], []))
    function: Callable[[], object] = _load(source)["_program"]
    return function


def _prints(program: Callable[[], object], given: str, wanted: str) -> bool:
    sys.stdin = _Input(given)
    lines = iter(given.split("\n"))
    # The real one, which `from sys import stdin` has taken by now, gives lines without their ends.
    imitated = {"read": sys.stdin.read, "readlines": sys.stdin.readlines}
    vars(sys.__stdin__).update(imitated, readline=lambda *_: next(lines))
    builtins.open = lambda *_, **__: io.StringIO(given)  # type: ignore[assignment]
    with redirect_stdout(_Output()) as output, suppress(SystemExit):
        program()
    ours, theirs = ([x.strip() for x in t.strip().split("\n")] for t in (output.getvalue(), wanted))
    return len(ours) == len(theirs) and all(
        a == b or list(map(Decimal, a.split())) == list(map(Decimal, b.split()))
        for a, b in zip(ours, theirs, strict=True)
    )


def _returns(function: Callable[..., object], given: str, wanted: str) -> bool:
    found = function(*map(json.loads, given.split("\n")))
    return bool((list(found) if isinstance(found, tuple) else found) == json.loads(wanted))


def _passes(code: str, name: str | None, tests: list[list[str]], seconds: int) -> bool:
    signal.alarm(seconds)  # which ends the process
    if name:
        names = _load(code)
        subject = getattr(names["Solution"](), name) if "class Solution" in code else names[name]
    else:
        subject = _as_function(code)
    for given, wanted in tests:
        signal.alarm(seconds)
        if not (_returns if name else _prints)(subject, given, wanted):
            return False
    return True


if __name__ == "__main__":
    sys.setrecursionlimit(50_000)
    sys.set_int_max_str_digits(50_000)
    vars(builtins)["quit"] = None
    leave = os._exit
    with suppress(BaseException):
        leave(RIGHT if _passes(**json.load(sys.stdin)) else 1)
    leave(1)
