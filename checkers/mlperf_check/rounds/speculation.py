"""Holds a result's speculative decoding to what its round allows in the closed division."""

from dataclasses import astuple, dataclass

from mlperf_check.rounds.types import Benchmark, Scenario

FIELDS = ("speculative_method", "speculative_head", "speculative_steps")  # of measurements.json
BUILT_IN = "built in"


@dataclass(frozen=True)
class Drafting:
    method: str  # as vLLM names it
    head: str  # BUILT_IN, or a hub name or a folder's name, with any @revision
    steps: str

    def as_fields(self) -> dict[str, str]:
        return dict(zip(FIELDS, astuple(self), strict=True))


def objection(benchmark: Benchmark, scenario: Scenario, used: Drafting) -> str | None:
    if scenario not in benchmark.speculative_scenarios:
        where = f"in {scenario}" if benchmark.speculative_scenarios else "for this benchmark"
        return f"Speculative decoding is not allowed {where} in the closed division."
    if not (allowed := benchmark.speculation):
        return None
    heads = {allowed.head, allowed.head.rpartition("/")[2], *[BUILT_IN] * allowed.built_in}
    if used.method not in allowed.methods:
        found = f"method is {used.method}"
        wanted = " or ".join(allowed.methods)
    elif used.head.partition("@")[0].lower() not in map(str.lower, heads):
        found = f"head is {used.head}"
        wanted = allowed.head
    elif allowed.steps and used.steps != str(allowed.steps):
        found = f"number of steps is {used.steps}"
        wanted = str(allowed.steps)
    else:
        return None
    return f"The speculative {found}, and in the closed division it must be {wanted}."
