"""Discloses a result's speculative decoding, with what the servers counted during each run."""

import csv
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlperf_submit.config import BenchmarkConfig, System, speculation
from mlperf_submit.packaging.contents import ResultContents
from mlperf_submit.runs import METRICS, PERFORMANCE

_COUNTERS = tuple(
    f"vllm:spec_decode_num_{name}_total" for name in ("drafts", "draft_tokens", "accepted_tokens")
)


@dataclass(frozen=True)
class Acceptance:
    drafts: int
    drafted: int  # tokens
    accepted: int

    @property
    def rate(self) -> float:
        return self.accepted / self.drafted

    @property
    def length(self) -> float:
        """The tokens that one draft yields on average, with the one that the model adds."""
        return 1 + self.accepted / self.drafts


@dataclass(frozen=True)
class Disclosure:
    settings: Mapping[str, Any]  # empty if the servers drafted and nothing says how
    runs: Mapping[str, Acceptance | None]  # by kind

    @property
    def fields(self) -> dict[str, str]:
        """For measurements.json."""
        timed = self.runs.get(PERFORMANCE)
        rate = f"{timed.rate:.4f}" if timed else "no drafts were counted"
        used = speculation.drafting(self.settings)
        return used.as_fields() | {"speculative_acceptance_rate": rate}


def disclosure(
    system: System, config: BenchmarkConfig, result: ResultContents
) -> Disclosure | None:
    """Of servers that the user started, their counters tell whether they speculated."""
    runs = {kind: acceptance(run.folder) for kind, run in result.runs.items()}
    flags = next(one.vllm for one in config.scenarios if one.name == result.scenario)
    is_ours = any(run.evidence for run in result.runs.values())
    if is_ours and (settings := speculation.settings_of(flags)):
        return Disclosure(settings, runs)
    if any(runs.values()):
        return Disclosure(speculation.settings_in_command(system.engine.started_with or ""), runs)
    return None


def acceptance(run: Path) -> Acceptance | None:
    """A server's counters go on from run to run, so each counts from its first reading in this."""
    if not (run / METRICS).exists():
        return None
    totals: Counter[str] = Counter()
    last: dict[tuple[str, ...], float] = {}
    with (run / METRICS).open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["name"] in _COUNTERS and row["value"]:
                series = (row["server"], row["name"], row["labels"])
                value = float(row["value"])
                totals[row["name"]] += max(0, round(value - last.get(series, value)))
                last[series] = value
    found = Acceptance(*(totals[name] for name in _COUNTERS))
    return found if found.drafts and found.drafted else None
