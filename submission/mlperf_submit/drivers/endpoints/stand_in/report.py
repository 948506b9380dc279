"""The stand-in's figures, under the real client's keys. Its scorers only compare words."""

import statistics
from collections import Counter
from collections.abc import Sequence

from mlperf_submit.drivers.endpoints.stand_in.session import Answer, Json, Phase
from mlperf_submit.drivers.loadgen.lateness import allowed_late

_PERCENTILES = (99.9, 99.0, 97.0, 95.0, 90.0, 80.0, 75.0, 50.0, 25.0, 10.0, 5.0, 1.0)
_FINISH_REASONS = ("stop", "length", "tool_calls", "content_filter", "function_call", "other")
_IN_PERCENT = ("legacy_mlperf_deepseek_r1",)


def summary(config: Json, phases: Sequence[Phase]) -> Json:
    measured = next((phase for phase in phases if phase.dataset["type"] == "performance"), None)
    answers, settings = measured.answers if measured else [], config["settings"]
    good = [answer for answer in answers if not answer.has_failed]
    span = max(a.ended for a in answers) - min(a.issued for a in answers) if answers else None
    reasons = Counter(answer.finish_reason for answer in answers)
    runtime = settings["runtime"]
    found = {
        "version": "mlperf-submit's stand-in",
        "git_sha": None,
        "test_started_at": 0,
        "n_samples_issued": len(answers),
        "n_samples_completed": len(answers),
        "n_samples_failed": len(answers) - len(good),
        "duration_ns": span,
        "state": "complete",
        "complete": True,
        "ttft": _times([a.first - a.issued for a in good if a.first]),
        "tpot": _times(
            [(a.ended - a.first) / (a.tokens - 1) for a in good if a.first and a.tokens > 1]
        ),
        "latency": _times([answer.ended - answer.issued for answer in answers]),
        "output_sequence_lengths": _series([answer.tokens for answer in good]),
        "input_sequence_lengths": _series([a.prompt_tokens for a in answers if a.prompt_tokens]),
        "legacy_loadgen_window_duration_ns": None,
        "qps": span and len(answers) / span * 1e9,
        "tps": span and sum(answer.tokens for answer in good) / span * 1e9,
        "finish_reason_counts": {reason: reasons[reason] for reason in _FINISH_REASONS},
        "run_config": {
            "load_pattern": {"target_qps": None, "target_concurrency": None}
            | settings["load_pattern"],
            "warmup": settings.get("warmup", {"enabled": False}),
            "scheduler_random_seed": runtime["scheduler_random_seed"],
            "dataloader_random_seed": runtime["dataloader_random_seed"],
        },
    }
    if measured and "steady_state" in settings:
        size = len(measured.rows)
        found["steady_state"] = {
            "found": False,
            "reason": "The stand-in does not look for a steady window.",
            "superpass_size": size,
            "n_super_passes": len(answers) // size,
            "window": None,
        }
    return found


def _series(values: Sequence[float]) -> Json:
    if not (ordered := sorted(values)):
        return {}
    percentiles = {str(p): float(ordered[int((len(ordered) - 1) * p / 100)]) for p in _PERCENTILES}
    return {
        "total": sum(ordered),
        "min": ordered[0],
        "max": ordered[-1],
        "median": percentiles["50.0"],
        "avg": statistics.fmean(ordered),
        "std_dev": statistics.stdev(ordered) if len(ordered) > 1 else 0.0,
        "percentiles": percentiles,
        "histogram": {"buckets": [[ordered[0], ordered[-1]]], "counts": [len(ordered)]},
    }


def _times(values: Sequence[float]) -> Json:
    if not (ordered := sorted(values)):
        return {}
    late = {str(p): allowed_late(len(ordered), 1 - p / 100) for p in _PERCENTILES if p >= 50}
    estimates = {p: float(ordered[-count]) if count > 0 else None for p, count in late.items()}
    return _series(values) | {"early_stopping_percentiles": estimates}


def score(phase: Phase) -> Json:
    scoring, answers = phase.dataset["accuracy_config"], phase.answers
    is_inline = phase.dataset["type"] == "performance"
    # It attempts none of the tasks that a service would run, and so solves none.
    tasks = scoring.get("extras", {}).get("num_instances", 0)
    entry = {
        "dataset_name": "performance" if is_inline else phase.dataset["name"],
        "extractor": scoring.get("extractor"),
        "ground_truth_column": scoring.get("ground_truth"),
        "score": _value(scoring["eval_method"], answers) if answers else 0.0,
        "unit_samples": len(phase.rows) or tasks,
        "num_repeats": scoring["num_repeats"],
        "total_samples": len(answers) or tasks,
        "duration_s": (answers[-1].ended - answers[0].issued) / 1e9 if answers else 0.0,
        "complete": True,
        "dataset_type": phase.dataset["type"],
    }
    if is_inline or not answers:
        return entry
    lengths = [answer.tokens for answer in answers if answer.text]
    counts = {"issued": len(answers), "scored": len(lengths), "empty": len(answers) - len(lengths)}
    return entry | {
        "response_counts": counts | {"missing": 0},
        "output_sequence_lengths": _series(lengths),
    }


def _value(method: str, answers: Sequence[Answer]) -> float | Json:
    if method == "rouge":
        overlap = f"{100 * statistics.fmean(map(_overlap, answers)):.4f}"
        length = sum(len(answer.text) for answer in answers)
        names = ("rouge1", "rouge2", "rougeL", "rougeLsum")
        return {**dict.fromkeys(names, overlap), "gen_len": str(length), "gen_num": len(answers)}
    if method == "agentic_inference_inline":
        return statistics.fmean(map(_overlap, answers))
    share = statistics.fmean(bool(one.truth) and one.truth in one.text for one in answers)
    return 100 * share if method in _IN_PERCENT else share


def _overlap(answer: Answer) -> float:
    said, meant = Counter(answer.text.split()), Counter(answer.truth.split())
    return 2 * (said & meant).total() / max(1, said.total() + meant.total())


def accuracy(entries: list[Json]) -> Json:
    numbers = [entry["score"] for entry in entries if entry["dataset_type"] == "accuracy"]
    numbers = [score for score in numbers if isinstance(score, float)]
    average = {"average_accuracy": statistics.fmean(numbers)} if numbers else {}
    return average | {"accuracy_scores": entries}
