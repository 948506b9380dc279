"""Which runs a system needs, and the LoadGen settings of each. Nothing here touches a file."""

from mlperf_check.figures import NS_PER_MS
from mlperf_check.logs.conf import format_conf
from mlperf_submit.config import BenchmarkConfig, ScenarioConfig, System
from mlperf_submit.runs import ACCURACY, PERFORMANCE, Run


def plan_scenario(
    system: System, benchmark: BenchmarkConfig, scenario: ScenarioConfig, samples: int
) -> list[Run]:
    """The scenario's runs over `samples` samples. The short audits go first, to fail early."""
    audits = benchmark.rules.audits if system.division == "closed" else ()
    return [_run(system, benchmark, scenario, samples, k) for k in (*audits, PERFORMANCE, ACCURACY)]


def _run(
    system: System, benchmark: BenchmarkConfig, scenario: ScenarioConfig, samples: int, kind: str
) -> Run:
    rules = benchmark.rules
    user: dict[str, float] = {"target_qps": scenario.target_qps}
    audit = system.round.audit(rules, kind) if kind in rules.audits else {}
    if system.is_rehearsal:
        user |= {
            "min_duration": 0,
            "min_query_count": samples,
            "performance_sample_count_override": samples,
        }
        for key in audit.keys() & {"min_query_count", "accuracy_log_sampling_target"}:
            audit[key] = min(audit[key], samples)

    built_in = {"min_duration": system.round.min_duration_ms, "sample_concatenate_permutation": 1}
    effective = built_in | user | audit
    expected: dict[str, object] = {
        "effective_scenario": scenario.name,
        "effective_test_mode": "AccuracyOnly" if kind == ACCURACY else "PerformanceOnly",
        "effective_target_qps": scenario.target_qps,
        "effective_min_duration_ms": effective["min_duration"],
        "effective_performance_sample_count": samples,
        "qsl_reported_total_count": samples,
        "requested_use_token_latencies": True,
        **{f"effective_{name}": seed for name, seed in system.round.seeds.by_name().items()},
        # These prove in both directions whether an audit's settings applied.
        "effective_sample_concatenate_permutation": bool(
            effective["sample_concatenate_permutation"]
        ),
        "effective_accuracy_log_rng_seed": effective.get("accuracy_log_rng_seed", 0),
        "effective_accuracy_log_sampling_target": effective.get("accuracy_log_sampling_target", 0),
    }
    if "min_query_count" in effective:
        expected["requested_min_query_count"] = effective["min_query_count"]
    if limits := rules.token_limits.get(scenario.name):
        expected["requested_server_ttft_latency"] = round(limits.ttft_ms * NS_PER_MS)
        expected["requested_server_tpot_latency"] = round(limits.tpot_ms * NS_PER_MS)
    return Run(
        benchmark=benchmark.name,
        scenario=scenario.name,
        kind=kind,
        loadgen_name=rules.loadgen_name,
        seeds=system.round.seeds.by_name(),
        user_conf=format_conf(rules.loadgen_name, scenario.name, user),
        audit_config=format_conf("*", "*", audit) if audit else None,  # it reads only * keys
        expected=expected,
    )
