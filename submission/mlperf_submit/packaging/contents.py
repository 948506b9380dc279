"""Everything that goes into a tree."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from mlperf_submit.config import BenchmarkConfig, System
from mlperf_submit.runs import ACCURACY, PERFORMANCE, FinishedRun, Image


class Data(Protocol):
    """A data file, and the sampling settings that went with it."""

    @property
    def name(self) -> str: ...
    @property
    def checksum(self) -> str: ...
    @property
    def is_official(self) -> bool | None: ...
    @property
    def request(self) -> Mapping[str, object]: ...


@dataclass(frozen=True)
class ResultContents:
    scenario: str
    measurements: Mapping[str, str]
    runs: Mapping[str, FinishedRun]  # by kind
    verdicts: Mapping[str, Mapping[str, str]]  # the files that judging each run gave, by kind
    notes: Mapping[str, str]  # and what it found, in a few words

    @property
    def audits(self) -> list[str]:
        return [kind for kind in self.runs if kind not in (PERFORMANCE, ACCURACY)]


@dataclass(frozen=True)
class BenchmarkContents:
    config: BenchmarkConfig
    feeds: tuple[Data, ...]  # none if every run was imported with its score
    calibration: str | None  # the user's document
    is_quantized: bool
    results: tuple[ResultContents, ...]


@dataclass(frozen=True)
class Contents:
    system: System
    description: Mapping[str, str]
    image: Image | None
    manifests: Mapping[tuple[str, str], str]  # a cluster's, by benchmark and scenario
    benchmarks: tuple[BenchmarkContents, ...]
    rehearsal_reasons: tuple[str, ...]
