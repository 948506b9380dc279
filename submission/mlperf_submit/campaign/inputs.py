"""Loads a benchmark's data, model files and scorer, and finds those that do not fit together."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from mlperf_submit.campaign.checklist import Checklist
from mlperf_submit.checkpoint import Checkpoint, open_checkpoint
from mlperf_submit.config import BenchmarkConfig, ScenarioConfig, System
from mlperf_submit.scoring import SCORERS, Scorer
from mlperf_submit.workloads import WORKLOADS, Sample, Workload, checksum


@dataclass(frozen=True)
class Feed:
    """What a kind of run sends."""

    name: str  # of the data file
    checksum: str
    is_official: bool
    samples: Sequence[Sample]
    request: Mapping[str, float]

    @property
    def context_needed(self) -> int:
        return max(len(sample.prompt) for sample in self.samples) + int(self.request["max_tokens"])

    def few(self, count: int) -> "Feed":
        """The longest prompt is among them, since it is the likeliest to fail."""
        longest = max(self.samples, key=lambda sample: len(sample.prompt))
        return replace(self, samples=[*self.samples[: count - 1], longest])


@dataclass(frozen=True)
class Inputs:
    config: BenchmarkConfig
    workload: Workload
    feeds: Mapping[str, Feed]  # by kind of run, for those that have data of their own
    checkpoint: Checkpoint
    scorer: Scorer

    def feed(self, kind: str) -> Feed:
        return self.feeds.get(kind) or next(iter(self.feeds.values()))

    @property
    def context_needed(self) -> int:
        return max(feed.context_needed for feed in self.feeds.values())

    def few(self, count: int) -> "Inputs":
        return replace(self, feeds={kind: feed.few(count) for kind, feed in self.feeds.items()})


def load_inputs(system: System, config: BenchmarkConfig, checklist: Checklist) -> Inputs | None:
    """None if the checklist has been told why not."""
    name, elsewhere = config.name, not system.engine.starts_servers
    if not (workload := checklist.attempt(f"{name} data", lambda: workload_of(system, config))):
        return None
    feed = checklist.attempt(f"{name} data", lambda: _feed(system, config, workload))
    checkpoint = checklist.attempt(
        f"{name} model", lambda: open_checkpoint(config.model, served_elsewhere=elsewhere)
    )
    make_scorer = SCORERS[workload.metric]
    scorer = checklist.attempt(f"{name} scorer", lambda: make_scorer(not system.is_rehearsal))
    if not (feed and checkpoint and scorer):
        return None
    inputs = Inputs(config, workload, {"performance": feed}, checkpoint, scorer)
    checklist.attempt(f"{name} model", lambda: _require_same_tokenizer(system, inputs))
    for scenario in config.scenarios:
        context = scenario.vllm.get("max-model-len", checkpoint.longest_context)
        if type(context) is int and context > 0:
            checklist.attempt(
                f"{name} context length",
                partial(require_context, system, inputs, scenario, context),
            )
    return inputs


def workload_of(system: System, config: BenchmarkConfig) -> Workload:
    if config.name not in WORKLOADS:
        fix = f"Use one of {', '.join(WORKLOADS)}, or import its logs with their scores."
        raise system.document.error(
            ("benchmarks", config.name), f"{config.name} cannot be run.", fix
        )
    return WORKLOADS[config.name]


def require_context(system: System, inputs: Inputs, scenario: ScenarioConfig, context: int) -> None:
    """vLLM would shorten the answers to the longest prompts and report no error."""
    if context < (needed := inputs.context_needed):
        benchmark = ("benchmarks", inputs.config.name)
        own = (*benchmark, "scenarios", scenario.name, "vllm", "max-model-len")
        raise system.document.error(
            own if own in system.document.lines else (*benchmark, "vllm", "max-model-len"),
            f"The context of {context} tokens is too short: the longest prompt and a whole answer "
            f"need {needed}.",
            f"Set vLLM's max-model-len to {needed} or more.",
        )


def _require_same_tokenizer(system: System, inputs: Inputs) -> None:
    for feed in inputs.feeds.values():
        first = feed.samples[0]
        if _letters(first.source_text)[:60] not in _letters(inputs.checkpoint.decode(first.prompt)):
            raise system.document.error(
                ("benchmarks", inputs.config.name, "model"),
                f"The token ids in {feed.name} were made with another tokenizer than this "
                "model's: its first prompt does not decode to its text.",
                "Use the model that the data was prepared for.",
            )


def _feed(system: System, config: BenchmarkConfig, workload: Workload) -> Feed:
    found, is_official = _verify_data(system, config, workload)
    samples = workload.read_samples(config.data)
    if system.is_rehearsal:
        samples = samples[: system.rehearsal_samples]
    elif len(samples) != config.rules.samples:
        raise system.document.error(
            ("benchmarks", config.name, "data"),
            f"{config.data} has {len(samples):,} samples, not {config.rules.samples:,}.",
            "Use the whole data set, or --rehearse.",
        )
    request = {"max_tokens": workload.max_new_tokens, **workload.sampling}
    return Feed(config.data.name, found, is_official, samples, request)


def _verify_data(system: System, config: BenchmarkConfig, workload: Workload) -> tuple[str, bool]:
    keys = ("benchmarks", config.name, "data")
    download = f"MLCommons' file comes from: {workload.download_command}"
    if not config.data.is_file():
        raise system.document.error(keys, f"There is no data file {config.data}.", download)
    found = checksum(config.data, like=workload.data_checksum)
    is_official = found == workload.data_checksum
    if config.data_checksum:
        found = checksum(config.data, like=config.data_checksum)
        if found != config.data_checksum:
            message = f"{config.data} has the checksum {found}, not the declared one."
            raise system.document.error((*keys, "checksum"), message, "Correct one of the two.")
    elif not is_official and not system.is_rehearsal:
        raise system.document.error(
            keys,
            f"{config.data} is not MLCommons' file: its checksum is {found}.",
            f"{download}\nTo use this one, declare it: data: {{path: ..., checksum: {found}}}",
        )
    return found, is_official


def _letters(text: str) -> str:
    return re.sub(r"[^a-z]", "", text.lower())
