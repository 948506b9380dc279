"""The only module that touches LoadGen."""

import ctypes
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import mlperf_loadgen as lg

from mlperf_check.layout import USER_CONF
from mlperf_submit import responses
from mlperf_submit.harness.job import Job
from mlperf_submit.runs import AUDIT_CONFIG

_BUILT_IN_CONF, _USER_CONF = 0, 1

Query = Sequence[Any]  # LoadGen's samples, each with an id and an index


def built_in_seeds(names: Sequence[str]) -> dict[str, int]:
    """The seeds are compiled into the wheel, and no configuration file can change them."""
    settings = lg.TestSettings()
    settings.FromConfig("", "*", "Offline", _BUILT_IN_CONF)
    return {name: getattr(settings, name) for name in names}


def run_test(job: Job, folder: Path, sample_count: int, issue: Callable[[Query], None]) -> None:
    """Blocks until every sample is complete. It can be called only once in a process.

    `issue` must not raise: LoadGen would crash.
    """
    settings = lg.TestSettings()
    if code := settings.FromConfig(
        str(folder / USER_CONF), job.loadgen_name, job.scenario, _USER_CONF
    ):
        raise RuntimeError(f"LoadGen cannot read {USER_CONF} (code {code})")
    for name, seed in job.seeds.items():  # for a round that is newer than the wheel
        setattr(settings, name, seed)
    settings.scenario = getattr(lg.TestScenario, job.scenario)
    settings.mode = lg.TestMode.AccuracyOnly if job.accuracy else lg.TestMode.PerformanceOnly
    logs = lg.LogSettings()
    logs.log_output.outdir = str(folder)
    logs.log_output.copy_summary_to_stdout = False
    logs.enable_trace = False

    # The prompts are all in memory already, so there is nothing to load, unload or flush.
    library = lg.ConstructQSL(sample_count, sample_count, lambda _: None, lambda _: None)
    system = lg.ConstructSUT(issue, lambda: None)
    # By default LoadGen would pick up any audit.config in the working directory.
    audit = str(folder / AUDIT_CONFIG) if job.audit else ""
    lg.StartTestWithLogSettings(system, library, settings, logs, audit)


def first_token(sample_id: int, token: int) -> None:
    _report(lg.FirstTokenComplete, sample_id, responses.pack([token], 4), 1)


def complete(sample_id: int, data: bytes, tokens: int) -> None:
    _report(lg.QuerySamplesComplete, sample_id, data, tokens)


def _report(call: Callable[[list[Any]], None], sample_id: int, data: bytes, tokens: int) -> None:
    buffer = ctypes.create_string_buffer(data)  # LoadGen copies it during the call
    call([lg.QuerySampleResponse(sample_id, ctypes.addressof(buffer), len(data), tokens)])
