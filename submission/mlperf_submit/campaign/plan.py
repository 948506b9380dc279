"""Which runs a system needs, and the LoadGen settings of each. Nothing here touches a file."""

import math
from dataclasses import dataclass

from mlperf_check.figures import NS_PER_MS
from mlperf_check.rounds.types import as_logged
from mlperf_submit.config import BenchmarkConfig, ScenarioConfig, System
from mlperf_submit.runs import ACCURACY, PERFORMANCE, PROBE, Run

_OFFLINE_SLACK = 1.1  # LoadGen issues this much more than the expected rate needs


@dataclass(frozen=True)
class Slot:
    """A run that is needed, before its rate and its data are known."""

    benchmark: BenchmarkConfig
    scenario: ScenarioConfig
    kind: str

    @property
    def name(self) -> str:
        return f"{self.benchmark.name} {self.scenario.name} {self.kind}"

    @property
    def server(self) -> str:
        """Equal for slots that one server can fill."""
        return repr((self.benchmark.model, sorted(self.scenario.vllm.items())))

    def sibling(self, kind: str) -> "Slot":
        return Slot(self.benchmark, self.scenario, kind)


def slots_of(system: System) -> list[Slot]:
    return [
        Slot(benchmark, scenario, kind)
        for benchmark in system.benchmarks
        for scenario in benchmark.scenarios
        for kind in (*(benchmark.rules.audits if system.is_closed else ()), PERFORMANCE, ACCURACY)
    ]


def plan_run(system: System, slot: Slot, samples: int, rate: float, count: int = 0) -> Run:
    """The run over a data set of `samples`. `count` is how many a probe issues."""
    rules, scenario, kind = slot.benchmark.rules, slot.scenario.name, slot.kind
    user: dict[str, float] = {"target_qps": rate}
    audit = system.round.audit(rules, kind) if kind in rules.audits else {}
    if system.is_rehearsal or system.round_file:  # whose figures LoadGen may not have built in
        user |= {
            "min_duration": 0 if system.is_rehearsal else system.round.min_duration_ms,
            "min_query_count": samples,
            "performance_sample_count_override": samples,
        }
    if system.is_rehearsal:
        for key in audit.keys() & {"min_query_count", "accuracy_log_sampling_target"}:
            audit[key] = min(audit[key], samples)
    if kind == PROBE:
        user |= {"min_duration": 0, "min_query_count": count, "sample_concatenate_permutation": 0}

    built_in = {"min_duration": system.round.min_duration_ms, "sample_concatenate_permutation": 1}
    effective = built_in | user | audit
    expected: dict[str, object] = {
        "effective_scenario": as_logged(scenario),
        "effective_test_mode": "AccuracyOnly" if kind == ACCURACY else "PerformanceOnly",
        "effective_target_qps": rate,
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
    if limits := rules.token_limits.get(scenario):
        expected["requested_server_ttft_latency"] = round(limits.ttft_ms * NS_PER_MS)
        expected["requested_server_tpot_latency"] = round(limits.tpot_ms * NS_PER_MS)
    return Run(
        name=slot.name,
        scenario=as_logged(scenario),
        kind=kind,
        loadgen_name=rules.loadgen_name,
        seeds=system.round.seeds.by_name(),
        settings=user,
        audit=audit,
        expected=expected,
        issues=samples if kind == ACCURACY else _issued(effective, scenario, samples),
    )


def _issued(effective: dict[str, float], scenario: str, samples: int) -> int:
    slack = _OFFLINE_SLACK if scenario == "Offline" else 1
    timed = effective["target_qps"] * effective["min_duration"] / 1000 * slack
    count = math.ceil(max(timed, effective.get("min_query_count", samples)))
    whole_passes = math.ceil(count / samples) * samples
    return whole_passes if effective["sample_concatenate_permutation"] else count
