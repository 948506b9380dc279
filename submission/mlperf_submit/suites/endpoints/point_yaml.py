"""point.yaml: what one point's run was, from the client's own record of it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from mlperf_check import layout
from mlperf_submit.config import speculation
from mlperf_submit.errors import BadInput
from mlperf_submit.suites.endpoints.measured import Curve, Point, Submission
from mlperf_submit.suites.endpoints.power import Json
from mlperf_submit.suites.endpoints.rules import Rules, approved_drafter
from mlperf_submit.suites.endpoints.system_desc import DIVISIONS, shortfall

SOURCE = "src/mlperf-submit"
DOCUMENTS = "docs"
CONFIG = "config.yaml"
SUMMARY = layout.ENDPOINTS_SUMMARY
_GATED = ("tpot_p50", "tpot_p90")  # the metrics by which the client finds a steady window


@dataclass(frozen=True)
class ClientOutput:
    config: Json
    summary: Json

    @property
    def tokens_a_second(self) -> float:
        seconds = (self.summary.get("duration_ns") or 0) / 1e9
        tokens = _inside(self.summary, "output_sequence_lengths", "total") or 0
        return float(tokens / seconds) if seconds else 0


def read_output(folder: Path) -> ClientOutput:
    return ClientOutput(read_mapping(folder / CONFIG), read_mapping(folder / SUMMARY))


def read_mapping(path: Path) -> Json:
    """Read one of the client's JSON or YAML files."""
    fix = "Make this point's run again."
    try:
        content = path.read_bytes()
        data = json.loads(content) if path.suffix == ".json" else yaml.safe_load(content)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise BadInput(f"The client's file cannot be read: {error}.", fix, path) from None
    if not isinstance(data, dict):
        raise BadInput("This is not the file that the client wrote.", fix, path)
    return data


def _inside(data: Any, *keys: str) -> Any:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def point_yaml(submission: Submission, curve: Curve, point: Point, output: ClientOutput) -> str:
    dataset = submission.rules.models[curve.model].dataset
    scores_accuracy = dataset.scores_accuracy
    rehearsal_note = layout.REHEARSAL_NOTE if submission.is_rehearsal else ""
    content = {
        "concurrency": point.concurrency,
        # The rules know no such region as the margin, and a dedicated run is in none.
        "region": "submitters_choice"
        if point.region == "margin" or point.offline == "dedicated"
        else str(point.region),
        "offline": str(point.offline),
        "dataset": dataset.id,
        "runtime_settings": _runtime_settings(output.config),
        "warmup": _warm_up(point),
        "division": DIVISIONS[submission.division],
        "max_supported_concurrency": curve.max_concurrency,
        "model_name": curve.model,
        "model_precision": curve.weights.precision.upper(),
        "link_to_model": curve.weights.link,
        "link_to_model_transformation": curve.weights.transformation_link or None,
        "model_notes": f"{rehearsal_note} {curve.weights.notes}".strip() or None,
        "dataset_name": dataset.name,
        "dataset_type": "Accuracy + Performance" if scores_accuracy else "Performance",
        "dataset_link": dataset.link,
        "seed_set": submission.seed_set,
        "target_cohort": submission.cohort,
        "shared_src": SOURCE,
        "shared_docs": DOCUMENTS,
        "steady_state": steady_state(submission.rules, curve.model, point, output.summary),
        "speculative_decoding": _speculation(submission.rules, curve, point),
        "dp_shortfall": _shortfall(submission, point),
    }
    given = {key: value for key, value in content.items() if value is not None}
    return yaml.safe_dump(given, sort_keys=False, width=100)


def _runtime_settings(config: Json) -> Json:
    """The seeds are those that the client used, so that their checker can hold them to the set."""
    settings = config.get("settings")
    content = {
        "load_pattern": _inside(settings, "load_pattern", "type"),
        "min_duration_ms": _inside(settings, "runtime", "min_duration_ms") or 0,
        "min_sample_count": _inside(settings, "runtime", "n_samples_to_issue"),
        "stream_all_chunks": bool(_inside(settings, "client", "stream_all_chunks")),
        "runtime": {
            "scheduler_rng_seed": _inside(settings, "runtime", "scheduler_random_seed"),
            "sample_index_rng_seed": _inside(settings, "runtime", "dataloader_random_seed"),
            "model_seed": _inside(config, "model_params", "seed"),
        },
        "warmup": {
            "salt": bool(_inside(settings, "warmup", "enabled"))
            and bool(_inside(settings, "warmup", "salt"))
        },
    }
    for dataset in config.get("datasets") or ():
        if agentic := _inside(dataset, "agentic_inference"):
            content["agentic_inference"] = agentic
    return content


def _warm_up(point: Point) -> Json:
    warm_up = point.warm_up
    return {
        "duration_s": round(warm_up.seconds, 3),
        "requests_issued": warm_up.issued,
        "requests_completed": warm_up.completed,
        "data_source": warm_up.data_source,
        "concurrency": warm_up.concurrency,
        "initialization_steps": list(warm_up.steps),
        "logs_retained": warm_up.logs_retained,
    }


def steady_state(rules: Rules, model: str, point: Point, summary: Json) -> Json | None:
    """The client's finding, in the words of the rules. None if the client did not look for one."""
    if not isinstance(found := summary.get("steady_state"), dict):
        return None
    size = found["superpass_size"]
    if not (window := found.get("window")):
        is_whole = summary["n_samples_completed"] >= size
        status = "insufficient_passes" if is_whole else "partial_dataset"
        return {"status": status, "verdict": "not found", "window": {"super_pass_size": size}}
    seconds = (window["end_ns"] - window["start_ns"]) / 1e9
    is_long = found["found"] and seconds >= rules.seconds_at(model, point.concurrency)
    content = {
        "status": "windowable" if is_long else "insufficient_duration",
        "verdict": _verdict(found),
        "window": {
            # The client counts from the end of its warm-up, and leaves the last one out.
            "super_pass_start": found["warmup"] + window["sp_lo"],
            "super_pass_end": found["warmup"] + window["sp_hi"] - 1,
            "super_pass_size": size,
            "n_samples": window["n_samples"],
            "duration_s": round(seconds, 3),
        },
        "state": dict.fromkeys(_GATED, "Plateau"),  # or the client would have given no window
    }
    if _inside(found, "anomaly", "detected"):
        content["anomaly"] = found["anomaly"]
    return content


def _verdict(found: Json) -> str:
    if not found["found"]:
        return "not found"
    if _inside(found, "anomaly", "detected"):
        return "anomaly"
    trends = [_inside(found, "global_trend", metric) for metric in _GATED]
    return next((f"drifting_{way}" for way in ("up", "down") if way in trends), "STEADY STATE")


def _speculation(rules: Rules, curve: Curve, point: Point) -> Json | None:
    if not (settings := speculation.settings_of(point.serving.flags)):
        return None
    content: Json = {"configuration": dict(settings)}
    revision = point.drafter_revision
    if listed := approved_drafter(rules, curve.model, revision):
        revision = rules.models[curve.model].drafters[listed].revision
        content |= {"model_id": listed, "model_card": f"https://huggingface.co/{listed}"}
    if revision:
        content["weight_checksum"] = f"git-sha1:{revision}"
    return content


def _shortfall(submission: Submission, point: Point) -> Json | None:
    """With no reason there is none to declare, and their checker says so."""
    replicas = shortfall(submission.fields, point.serving)
    if not replicas or not (reason := point.serving.shortfall_reason):
        return None
    return {"dp_actual": replicas[0], "dp_formula": replicas[1], "reason": reason}
