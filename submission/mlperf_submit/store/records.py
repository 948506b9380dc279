"""What the store holds about runs, rate searches and studies."""

from enum import StrEnum
from typing import Any, Literal

from msgspec import Struct

from mlperf_submit.config import Mode
from mlperf_submit.pace import Pace
from mlperf_submit.probe.facts import Fact
from mlperf_submit.probe.quantization import Provenance
from mlperf_submit.runs import Evidence, Image, Outcome
from mlperf_submit.store.key import Key, Part


class Machine(Struct, frozen=True, kw_only=True):
    """What was detected of the hardware and the software that served a run."""

    facts: dict[str, Fact] = {}  # fields of the system description
    notes: tuple[str, ...] = ()
    image: Image | None = None
    is_stand_in: bool = False
    stated: Part | None = None  # what the system file said of the engine, if that is known

    @property
    def values(self) -> Part:
        return {name: fact.value for name, fact in self.facts.items()}


class ModelFacts(Struct, frozen=True, kw_only=True):
    """What a tree says of the model that a scenario ran."""

    identity: Part
    end_tokens: tuple[int, ...] = ()
    measurements: dict[str, str] = {}  # those that its files and flags give
    is_quantized: bool = False
    provenance: Provenance = Provenance()
    manifests: str = ""  # of the cluster objects that served it
    stated: Part | None = None  # what the system file said of model, data and flags, if known


class DataFacts(Struct, frozen=True, kw_only=True):
    """What a tree says of a data file."""

    name: str
    checksum: str
    is_official: bool | None  # None where MLCommons gives no checksum
    samples: int
    prompts: str = ""  # their digest, as they were sent

    @property
    def identity(self) -> Part:
        if self.prompts:
            return {"checksum": self.checksum, "prompts": self.prompts}
        return {"checksum": self.checksum}


class WarmUpFacts(Struct, frozen=True):
    seconds: float
    issued: int
    completed: int
    concurrency: int
    source: str  # of its prompts, in words


class PointFacts(Struct, frozen=True, kw_only=True):
    """What is known of a point or a probe of an MLPerf Endpoints curve."""

    measured: dict[str, int | float]  # its figures, by the planner's names
    samples: int  # that were issued. An agentic run's are trajectories.
    warm_up: WarmUpFacts | None = None  # of its servers
    is_stand_in: bool = False  # whether the stand-in client made it


class Record(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One attempt at a run. It holds all that is needed to package the run's logs."""

    format: Literal[1, 2] = 2
    key: Key
    time: float = 0  # when it ended
    files: dict[str, str] = {}  # the SHA-256 of each that a tree or a verdict needs
    evidence: Evidence | None = None  # None for a run that was imported
    target: float | None = None  # the samples a second that it was sized for
    rate: float | None = None  # and that it reached
    pace: Pace | None = None  # of an Offline run
    outcome: Outcome | None = None  # of a performance run. A rehearsal keeps an INVALID one.
    score: float | None = None  # of a performance run, as the load generator logs it
    failure: str | None = None
    machine: Machine | None = None
    model: ModelFacts | None = None
    data: DataFacts | None = None
    point: PointFacts | None = None


class Choices(Struct, frozen=True, kw_only=True):
    """The attempts that the user has chosen for one scenario's runs."""

    format: Literal[1] = 1
    attempts: dict[str, dict[str, int]] = {}  # by mode, and then by kind of run

    def changed(self, mode: str, kind: str, number: int | None) -> "Choices":
        """The choices with one more, or with None one fewer."""
        own = {other: n for other, n in self.attempts.get(mode, {}).items() if other != kind}
        if number is not None:
            own[kind] = number
        return Choices(attempts={m: one for m, one in {**self.attempts, mode: own}.items() if one})


class Judged(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    MISSED_AT_THIS_SCALE = "missed at this scale"  # by a figure that a rehearsal cannot meet
    LEFT_TO_THE_CHECK = "left to the check"  # it was imported with a verdict of its own


class Judgement(Struct, frozen=True, kw_only=True):
    """The score of an accuracy run, or the verdict of an audit test."""

    outcome: Judged
    note: str  # the scores, or why it did not pass
    files: dict[str, str]  # for the tree, by their paths in the run's folder there
    against: dict[str, int] = {}  # the attempts that it was compared with, by kind
    shortfall: str | None = None  # how the scorer differed from the official one
    scorer: str = ""  # whose output its accuracy.txt is, if that is known
    basis: str = ""  # a digest of all that it follows from


class Trial(Struct, frozen=True, kw_only=True):
    """One run of a rate search."""

    rate: float
    seconds: float
    full: bool
    outcome: Outcome  # a short one is valid if no margin is negative
    margins: dict[str, float]  # the share of each limit that is left
    score: float | None = None  # LoadGen's, unless it was cut off

    @property
    def passed(self) -> bool:
        return self.outcome == Outcome.VALID

    @property
    def margin(self) -> float:
        return min(self.margins.values(), default=0)

    @property
    def verdict(self) -> str:
        margins = (f"{name} margin {margin:+.0%}" for name, margin in self.margins.items())
        return ", ".join([self.outcome, *margins])


Ending = Literal["found", "out of time", "no rate is valid", "rehearsed"]


class Search(Struct, frozen=True, kw_only=True):
    """The search for one scenario's rate."""

    format: Literal[1] = 1
    mode: Mode
    rate: float | None = None  # once it has ended with one
    trials: list[Trial] = []
    ending: Ending | None = None
    minutes: float | None = None  # its budget, if the system file gave one
    offline: float  # the samples a second from which it started
    causes: dict[str, str]  # the flattened key of its performance run, before that has a rate

    def rate_within(self, minutes: float | None) -> float | None:
        """Its rate, unless it ran out of time and now has another budget to go on with."""
        return None if self.ending == "out of time" and minutes != self.minutes else self.rate

    @property
    def summary(self) -> str:
        kind = "trial(s)" if self.mode is Mode.FULL else "rehearsal trial(s), which prove no rate"
        told = f"{len(self.trials)} {kind}"
        if not self.rate:
            return f"no target_qps yet, after {told}"
        if self.ending == "out of time":
            told += " (out of time)"
        return f"target_qps {self.rate:g}, from {told}"


class StudyTrial(Struct, frozen=True):
    number: int  # from 1, which has the system file's own settings
    state: Literal["complete", "failed", "running"]
    score: float | None
    settings: dict[str, Any]
    note: str
    key: int  # its number in the database


class Comparison(Struct, frozen=True):
    """Trial 1 and the winner of a study, measured afresh. None is a measurement that failed."""

    own: list[float | None]
    best: list[float | None]
    gain: float | None  # of the medians, as a share of trial 1's
    is_real: bool


class Change(Struct, frozen=True):
    """The edit of the system file that a study proposes."""

    settings: dict[str, Any]
    diff: str
    stale: list[str]  # finished runs that would have to be made again
    affected: list[str]  # those, and the runs that are not made yet
    is_applied: bool


class StudyResult(Struct, frozen=True, kw_only=True):
    """What a study has come to. It is also the output of `tune`."""

    format: Literal[1] = 1
    mode: Mode
    benchmark: str
    scenario: str
    study: str
    unit: str
    best: int | None
    trials: list[StudyTrial]
    comparison: Comparison | None = None
    change: Change | None = None
