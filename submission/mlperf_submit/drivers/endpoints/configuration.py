"""Writes a run as the YAML that a version of the client takes."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mlperf_submit.drivers.endpoints.client import Shape
from mlperf_submit.drivers.endpoints.spec import ClientRun, Dataset, Pattern, Secret

REPORT = "report"  # the folder of the client's output, in the run's

_START_SECONDS = 300  # its own 30 and 60 are too few beside a busy engine
_MOST_WORKERS = 16


def configuration(
    run: ClientRun, shape: Shape, model: str, urls: Sequence[str], api_key: Secret | None
) -> dict[str, Any]:
    """Give the client's configuration as plain data. `model` is the name that is served."""
    datasets = [_dataset(one, "accuracy") for one in run.accuracy_sets]
    if run.performance:
        datasets.insert(0, _dataset(run.performance, "performance"))
    ruleset = run.ruleset and {"model": run.ruleset.model, "ruleset": run.ruleset.name}
    config = {
        "name": run.name,
        # The type `submission` would fail MLCommons' Inference checker.
        "type": "offline" if run.load.pattern is Pattern.MAX_THROUGHPUT else "online",
        "submission_ref": ruleset,
        "model_params": _given(
            name=model,
            tokenizer_name=str(run.tokenizer.absolute()),
            streaming="on" if run.streaming else "off",
            **{**run.generation, **_given(seed=run.seeds.model)},
        ),
        "datasets": datasets,
        "settings": _settings(run, shape, len(urls)),
        "endpoint_config": _given(endpoints=list(urls), api_type=run.api.value, api_key=api_key),
        "report_dir": REPORT,
        "enable_cpu_affinity": False,  # it would take the best cores, whoever else is bound to them
    }
    return dict(_spelt(_given(**config)))


def secrets_of(run: ClientRun) -> Iterator[Secret]:
    for dataset in filter(None, (run.performance, *run.accuracy_sets)):
        extras = dataset.scoring.extras.values() if dataset.scoring else ()
        yield from (value for value in extras if isinstance(value, Secret))


def _settings(run: ClientRun, shape: Shape, servers: int) -> dict[str, Any]:
    runtime = _given(
        n_samples_to_issue=run.samples,
        scheduler_random_seed=run.seeds.scheduler,
        dataloader_random_seed=run.seeds.sample_index,
    )
    load = run.load
    settings: dict[str, Any] = {
        "runtime": runtime,
        "load_pattern": _given(
            type=load.pattern.value, target_concurrency=load.concurrency, target_qps=load.qps
        ),
        "client": _given(
            # Each worker keeps to one server, so any other number would load them unevenly.
            num_workers=math.ceil((run.workers or _workers(run)) / servers) * servers,
            max_connections=run.max_connections,
            stream_all_chunks=run.stream_all_chunks,
            warmup_connections=0,  # it would open thousands
            worker_initialization_timeout=_START_SECONDS,
        ),
    }
    if run.warm_up:
        settings["warmup"] = {
            "enabled": True,
            "n_requests": run.warm_up.requests,
            "salt": run.warm_up.salt,
            "drain": True,
            "warmup_random_seed": run.seeds.sample_index,
        }
    if run.steady_state and shape.finds_steady_state:
        settings["steady_state"] = {"enabled": True}
    # Left to itself, it gives up on open requests after four minutes. We watch for a stall instead.
    if shape.is_v1:
        waits = dict.fromkeys(("warmup_drain_timeout_s", "performance_drain_timeout_s"))
        return settings | {"timeouts": {**waits, "service_ready_timeout_s": _START_SECONDS}}
    runtime["min_duration_ms"] = run.min_duration_ms
    waits = dict.fromkeys(("warmup_timeout_s", "performance_timeout_s"))
    return settings | {"drain": waits, "service_ready_timeout_s": _START_SECONDS}


def _workers(run: ClientRun) -> int:
    """A quarter of the cores, so that an engine on the same host keeps the rest."""
    most = min(_MOST_WORKERS, run.load.concurrency or _MOST_WORKERS)
    return max(1, min(most, len(os.sched_getaffinity(0)) // 4))


def _dataset(dataset: Dataset, kind: str) -> dict[str, Any]:
    written = _given(
        name=dataset.name,
        type=kind,
        path=dataset.path and str(dataset.path.absolute()),
        parser=dict(dataset.columns) or None,
        generation_config_override=dict(dataset.generation) or None,
    )
    if scoring := dataset.scoring:
        written["accuracy_config"] = _given(
            eval_method=scoring.method,
            ground_truth=scoring.ground_truth,
            extractor=scoring.extractor,
            num_repeats=scoring.repeats,
            extras=dict(scoring.extras) or None,
        )
    if agentic := dataset.agentic:
        written["agentic_inference"] = {
            "num_trajectories_to_issue": agentic.trajectories,
            "enable_salt": agentic.salt,
            "inject_tool_delay": agentic.tool_delays,
            "routing_headers": list(agentic.routing_headers),
        }
    return written


def _given(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _spelt(value: Any) -> Any:
    """The client fills in `$NAME` from its environment in every text, and reads `$$` as `$`."""
    if isinstance(value, Secret):
        return f"${{{value.variable}}}"
    if isinstance(value, Mapping):
        return {key: _spelt(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [_spelt(one) for one in value]
    return value.replace("$", "$$") if isinstance(value, str) else value
