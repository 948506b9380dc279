"""Everything that goes into a tree."""

from collections.abc import Mapping
from dataclasses import dataclass

from mlperf_submit.config import BenchmarkConfig, System
from mlperf_submit.runs import FinishedRun, Image


@dataclass(frozen=True)
class ResultContents:
    scenario: str
    measurements: Mapping[str, str]
    runs: Mapping[str, FinishedRun]  # by kind
    accuracy: str
    audits: Mapping[str, str]  # verdict files, by test


@dataclass(frozen=True)
class BenchmarkContents:
    config: BenchmarkConfig
    data_checksum: str
    data_is_official: bool
    sampling: Mapping[str, float]
    calibration: str | None  # the user's document
    is_quantized: bool
    results: tuple[ResultContents, ...]


@dataclass(frozen=True)
class Contents:
    system: System
    description: Mapping[str, str]
    image: Image | None
    benchmarks: tuple[BenchmarkContents, ...]
    rehearsal_reasons: tuple[str, ...]
