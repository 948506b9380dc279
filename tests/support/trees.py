"""A small valid tree with model-written logs, for rules to be tried on."""

import json

from mlperf_check import schemas
from mlperf_check.rounds import load_round

SUBMITTER = "closed/Acme"
SERVER = f"{SUBMITTER}/results/box/llama3.1-8b/Server"
OFFLINE = f"{SUBMITTER}/results/box/llama3.1-8b/Offline"
SYSTEM = f"{SUBMITTER}/systems/box.json"


def detail_line(key, value, error=False):
    record = {"key": key, "value": value, "metadata": {"is_error": error}}
    return f":::MLLOG {json.dumps(record)}\n"


def _detail(scenario, mode):
    records = {
        "effective_scenario": scenario,
        "effective_test_mode": mode,
        "effective_target_qps": 9.3,
        "effective_min_duration_ms": 600000,
        "effective_samples_per_query": 13368 if scenario == "Offline" else 1,
        "effective_performance_sample_count": 13368,
        "effective_accuracy_sample_count": 13368,
        "effective_accuracy_log_sampling_target": 0,
        "requested_use_token_latencies": True,
        **{f"effective_{name}": seed for name, seed in load_round("v6.1").seeds.items()},
        "result_validity": "VALID",
        "result_min_duration_met": True,
        "result_tokens_per_second": 1600.5,
        "result_completed_tokens_per_second": 1200.5,
        "result_first_token_99.00_percentile_latency_ns": 1_900_000_000,
        "result_time_per_output_token_99.00_percentile_ns": 90_000_000,
    }
    return "".join(detail_line(*record) for record in records.items())


def write_valid_tree(root):
    system = dict.fromkeys(schemas.fields("system"), "1")
    system |= {"submitter": "Acme", "division": "closed", "status": "Available"}
    files = {
        SYSTEM: json.dumps(system | {"system_type": "datacenter"}),
        f"{SUBMITTER}/src/README.md": "The harness.",
    }
    for folder in (OFFLINE, SERVER):
        scenario = folder.rpartition("/")[2]
        own = {
            "README.md": "How to run it.",
            "user.conf": f"# The rate.\n*.{scenario}.target_qps = 9.3\n",
            "measurements.json": json.dumps(dict.fromkeys(schemas.fields("measurements"), "x")),
            "performance/run_1/mlperf_log_detail.txt": _detail(scenario, "PerformanceOnly"),
            "performance/run_1/mlperf_log_summary.txt": "A summary.",
            "accuracy/mlperf_log_detail.txt": _detail(scenario, "AccuracyOnly"),
            "accuracy/mlperf_log_summary.txt": "A summary.",
            "accuracy/mlperf_log_accuracy.json": "[]",
            "accuracy/accuracy.txt": "{'rouge1': '38.79', 'rouge2': '15.9', 'rougeL': '24.5', "
            "'rougeLsum': '35.8', 'gen_len': 8163079}\n\nhash=abc123\n",
            "TEST06/verify_accuracy.txt": "First token check pass: True\nEOS check pass: True\n"
            "Sample length check pass: True\n",
        }
        files |= {f"{folder}/{name}": text for name, text in own.items()}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root
