"""Loads a benchmark's data, model files and scorer, and refuses those that do not fit together."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from mlperf_submit.checkpoint import Checkpoint, open_checkpoint
from mlperf_submit.config import BenchmarkConfig, ScenarioConfig, System, read_text
from mlperf_submit.probe.measurements import is_quantized, measurements
from mlperf_submit.scoring import SCORERS, Scorer
from mlperf_submit.workloads import WORKLOADS, Sample, Workload, checksum

_MAX_CALIBRATION_MIB = 10


@dataclass(frozen=True)
class Inputs:
    config: BenchmarkConfig
    workload: Workload
    samples: list[Sample]
    data_checksum: str
    data_is_official: bool
    checkpoint: Checkpoint
    scorer: Scorer
    calibration: str | None

    @property
    def request(self) -> Mapping[str, float]:
        return {"max_tokens": self.workload.max_new_tokens, **self.workload.sampling}

    @property
    def context_needed(self) -> int:
        return max(len(sample.prompt) for sample in self.samples) + self.workload.max_new_tokens

    @property
    def is_quantized(self) -> bool:
        return any(
            is_quantized(self.checkpoint, scenario.vllm, self.measurements(scenario))
            for scenario in self.config.scenarios
        )

    def measurements(self, scenario: ScenarioConfig) -> dict[str, str]:
        return measurements(self.config, self.checkpoint, scenario.vllm)


def load_inputs(system: System, config: BenchmarkConfig) -> Inputs:
    workload = WORKLOADS[config.name]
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
    checkpoint = open_checkpoint(config.model, served_elsewhere=system.engine.kind == "endpoint")
    if _letters(samples[0].source_text)[:60] not in _letters(checkpoint.decode(samples[0].prompt)):
        raise system.document.error(
            ("benchmarks", config.name, "model"),
            f"The token ids in {config.data.name} were made with another tokenizer than this "
            "model's: its first prompt does not decode to its text.",
            "Use the model that the data was prepared for.",
        )
    inputs = Inputs(
        config=config,
        workload=workload,
        samples=samples,
        data_checksum=found,
        data_is_official=is_official,
        checkpoint=checkpoint,
        scorer=SCORERS[workload.metric](not system.is_rehearsal),
        calibration=_calibration(system, config),
    )
    for scenario in config.scenarios:
        if type(context := scenario.vllm.get("max-model-len")) is int and context > 0:
            require_context(system, inputs, scenario, context)
    return inputs


def require_context(system: System, inputs: Inputs, scenario: ScenarioConfig, context: int) -> None:
    """vLLM would shorten the answers to the longest prompts and report no error."""
    if context < (needed := inputs.context_needed):
        benchmark = ("benchmarks", inputs.config.name)
        own = (*benchmark, "scenarios", scenario.name, "vllm", "max-model-len")
        raise system.document.error(
            own if own in system.document.lines else (*benchmark, "vllm", "max-model-len"),
            f"The context of {context} tokens is too short: the longest prompt and its "
            f"{inputs.workload.max_new_tokens} new tokens need {needed}.",
            f"Set vLLM's max-model-len to {needed} or more.",
        )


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


def _calibration(system: System, config: BenchmarkConfig) -> str | None:
    if not config.calibration or (system.is_rehearsal and not config.calibration.exists()):
        return None
    text = read_text(config.calibration, _MAX_CALIBRATION_MIB).strip()
    if not text or re.search(r"\b(TODO|TBD|FIXME)\b", text):
        if system.is_rehearsal:
            return None
        message = f"{config.calibration} is empty, or still has a TODO, TBD or FIXME."
        raise system.document.error(
            ("benchmarks", config.name, "calibration"), message, "Finish it."
        )
    return text


def _letters(text: str) -> str:
    return re.sub(r"[^a-z]", "", text.lower())
