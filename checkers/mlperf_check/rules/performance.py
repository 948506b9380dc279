"""Rules on the performance run."""

import math
from collections.abc import Iterator

from mlperf_check import figures, layout
from mlperf_check.logs.conf import parse_conf
from mlperf_check.logs.detail import DetailLog
from mlperf_check.rules.registry import Problem, result_rule
from mlperf_check.tree import Result


def expect(log: DetailLog, key: str, wanted: object, fix: str) -> Iterator[Problem]:
    if (record := log[key]).value != wanted:
        yield Problem(f"{key} is {record.value} and must be {wanted}.", fix, log.path, record.line)


def _at_least(log: DetailLog, key: str, least: int, fix: str) -> Iterator[Problem]:
    if (value := log.number(key)) < least:
        message = f"{key} is {value} and must be at least {least}."
        yield Problem(message, fix, log.path, log[key].line)


def logged_errors(log: DetailLog) -> Iterator[Problem]:
    if log.errors:
        first = log.errors[0]
        message = f"LoadGen logged {len(log.errors)} error(s). The first: {first.value}"
        yield Problem(message, "Mend the cause and run again.", log.path, first.line)


def loadgen_scenario(result: Result) -> str:
    return "Server" if result.scenario == "Interactive" else result.scenario


def _latency_misses(result: Result) -> list[figures.Figure]:
    measured = figures.latencies(result.performance, result.benchmark, result.scenario)
    return [figure for figure in measured if not figure.met]


@result_rule("PERF001", official=False)
def valid(result: Result) -> Iterator[Problem]:
    """LoadGen calls the run VALID."""
    log = result.performance
    why = figures.why_invalid(log, result.benchmark, result.scenario)
    if why and not _latency_misses(result):  # PERF003 reports those
        reason, fix = why
        yield Problem(f"The run is INVALID: {reason}.", fix, log.path, log["result_validity"].line)


@result_rule("PERF002", official=False)
def no_errors(result: Result) -> Iterator[Problem]:
    """LoadGen logged no error. It can call such a run VALID."""
    yield from logged_errors(result.performance)


@result_rule("PERF003", official=True)
def token_latency(result: Result) -> Iterator[Problem]:
    """Time to first token and time per output token are under the scenario's limits."""
    for figure in _latency_misses(result):
        yield Problem(f"{figure}.", "Lower target_qps.", result.performance.path, figure.line)


@result_rule("PERF004", official=True)
def seeds(result: Result) -> Iterator[Problem]:
    """The run used the round's seeds."""
    log, round_ = result.performance, result.round
    wrong = [
        log[f"effective_{k}"] for k, v in round_.seeds.items() if log[f"effective_{k}"].value != v
    ]
    if wrong:
        yield Problem(
            f"{wrong[0].key} is {wrong[0].value}, which is not the seed of {round_.name}.",
            f"Run again with mlcommons-loadgen {round_.loadgen_wheel}.",
            log.path,
            wrong[0].line,
        )


@result_rule("PERF005", official=True)
def duration(result: Result) -> Iterator[Problem]:
    """The run was set to last at least the minimum duration."""
    least, fix = result.round.min_duration_ms, "Run again without overriding min_duration."
    yield from _at_least(result.performance, "effective_min_duration_ms", least, fix)


@result_rule("PERF006", official=True)
def sample_count(result: Result) -> Iterator[Problem]:
    """The run drew on the whole data set, and Offline issued at least that many samples."""
    log, least, fix = result.performance, result.benchmark.samples, "Run again on all the samples."
    problems = list(_at_least(log, "effective_performance_sample_count", least, fix))
    if not problems and result.scenario == "Offline" and result.division != "open":
        problems += _at_least(log, "effective_samples_per_query", least, fix)
    yield from problems


@result_rule("PERF007", official=True)
def scenario(result: Result) -> Iterator[Problem]:
    """The log is of the folder's scenario, and gives a score in tokens a second."""
    log, fix = result.performance, "Put this scenario's own performance run here."
    yield from expect(log, "effective_scenario", loadgen_scenario(result), fix)
    fix = f"Give LoadGen the model name {result.benchmark.loadgen_name}."
    yield from expect(log, "requested_use_token_latencies", True, fix)
    if log.get("requested_use_token_latencies"):
        figures.throughput(log)


@result_rule("PERF008", official=False)
def no_audit_settings(result: Result) -> Iterator[Problem]:
    """No audit.config was in force during the scored run."""
    fix = "Remove audit.config from the working directory and run again."
    yield from expect(result.performance, "effective_accuracy_log_sampling_target", 0, fix)


@result_rule("PERF009", official=False, severity="warning")
def user_conf_as_run(result: Result) -> Iterator[Problem]:
    """user.conf sets the rate that the run used."""
    path = result.dir.path / layout.USER_CONF
    model = result.benchmark.loadgen_name + "-interactive" * (result.scenario == "Interactive")
    conf = parse_conf(result.tree.text(path))
    setting = conf.lookup(model, loadgen_scenario(result), "target_qps")
    ran = result.performance.number("effective_target_qps")
    # LoadGen logs six significant figures.
    if setting and not math.isclose(setting.value, ran, rel_tol=1e-5):
        message = f"target_qps is {setting.value:g} here, but the run used {ran:g}."
        yield Problem(message, "Submit the user.conf that LoadGen read.", path, setting.line)
