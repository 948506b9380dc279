"""One run of the client, described apart from any version of it and any server."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path


class Pattern(StrEnum):
    CONCURRENCY = "concurrency"
    MAX_THROUGHPUT = "max_throughput"
    POISSON = "poisson"
    AGENTIC = "agentic_inference"


class Phases(StrEnum):
    PERFORMANCE = "perf"  # with the inline score of the performance data, if it has a scorer
    ACCURACY = "acc"  # the client then holds itself to one connection
    BOTH = "both"  # accuracy follows straight on, under the same load


class ApiType(StrEnum):
    CHAT = "openai"  # for data with the column `prompt`, and for agentic data
    COMPLETIONS = "openai_completions"  # for data with the column `input_tokens`


@dataclass(frozen=True)
class Secret:
    """A value that the client reads from a variable, so that no file holds it."""

    variable: str


@dataclass(frozen=True)
class Load:
    pattern: Pattern
    concurrency: int | None = None  # for CONCURRENCY and AGENTIC
    qps: float | None = None  # for POISSON


@dataclass(frozen=True)
class Scoring:
    """One of the client's scorers, by the client's names."""

    method: str
    ground_truth: str | None = None  # a column
    extractor: str | None = None
    repeats: int = 1
    extras: Mapping[str, object] = field(default_factory=dict)  # a value may be a `Secret`


@dataclass(frozen=True)
class Agentic:
    trajectories: int
    salt: bool = True
    tool_delays: bool = True
    routing_headers: tuple[str, ...] = ("X-Session-ID",)


@dataclass(frozen=True)
class Dataset:
    name: str
    path: Path | None = None  # None for one that the client knows by its name, such as swe_bench
    scoring: Scoring | None = None
    agentic: Agentic | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # the file's names, by the client's
    generation: Mapping[str, object] = field(default_factory=dict)  # over the run's own


@dataclass(frozen=True)
class WarmUp:
    """Samples of the performance data, sent first under the same load, and waited for."""

    requests: int
    salt: bool = True  # the client can salt only a `prompt` that is plain text


@dataclass(frozen=True)
class Seeds:
    scheduler: int
    sample_index: int
    model: int | None = None


@dataclass(frozen=True)
class Ruleset:
    """A client that knows this name takes its seeds from it, which must be the run's own."""

    name: str
    model: str


@dataclass(frozen=True)
class ClientRun:
    name: str  # as messages show it
    tokenizer: Path  # a folder. The client counts the tokens of each answer's text with it
    api: ApiType
    generation: Mapping[str, object]  # by the client's names, with max_new_tokens among them
    load: Load
    seeds: Seeds
    performance: Dataset | None
    samples: int | None = None  # to issue of the performance data. An agentic run has none
    accuracy: tuple[Dataset, ...] = ()
    phases: Phases = Phases.PERFORMANCE
    streaming: bool = True
    stream_all_chunks: bool = False
    warm_up: WarmUp | None = None
    steady_state: bool = False  # asked of a client that can find it
    ruleset: Ruleset | None = None
    min_duration_ms: int = 0  # only stated, where the client has the key: `samples` sizes the run
    workers: int | None = None
    max_connections: int | None = None

    @property
    def accuracy_sets(self) -> tuple[Dataset, ...]:
        """The accuracy data that its phases use."""
        return () if self.phases is Phases.PERFORMANCE else self.accuracy

    @property
    def is_measured(self) -> bool:
        return self.phases is not Phases.ACCURACY
