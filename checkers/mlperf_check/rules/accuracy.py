"""Rules on the accuracy run and its score."""

from collections.abc import Iterator

from mlperf_check import figures, layout
from mlperf_check.rules.performance import expect, loadgen_scenario, logged_errors
from mlperf_check.rules.registry import Problem, result_rule
from mlperf_check.tree import Result

_MAX_LOG_BYTES = 10240
_TRUNCATE = "Truncate the accuracy log with MLCommons' tool, which also records its hash."


@result_rule("ACC001", official=True)
def targets(result: Result) -> Iterator[Problem]:
    """Every metric meets its target (not in the open division)."""
    path = result.dir.accuracy / layout.ACCURACY_TXT
    measured = figures.accuracy(result.scores, result.benchmark, result.division)
    if missed := [figure for figure in measured if not figure.met]:
        fix = "Check the model, its quantization and the sampling settings."
        yield Problem("; ".join(map(str, missed)) + ".", fix, path, missed[0].line)


@result_rule("ACC002", official=True)
def metrics_present(result: Result) -> Iterator[Problem]:
    """accuracy.txt gives every metric in a form that the official checker reads."""
    missing = [name for name in result.benchmark.accuracy if name not in result.scores.values]
    if missing and result.division != "open":
        yield Problem(
            f"No value can be read for {', '.join(missing)}.",
            f"Write each as a plain number, such as '{missing[0]}': 12.3, without np.float64().",
            result.dir.accuracy / layout.ACCURACY_TXT,
        )


@result_rule("ACC003", official=True)
def truncated(result: Result) -> Iterator[Problem]:
    """The accuracy log is truncated, and accuracy.txt has the hash of the whole log."""
    log = result.dir.accuracy / layout.ACCURACY_LOG
    if (size := result.tree.size(log)) > _MAX_LOG_BYTES:
        yield Problem(f"The log has {size} bytes; the limit is {_MAX_LOG_BYTES}.", _TRUNCATE, log)
    elif not result.scores.log_hash and result.division != "open":
        yield Problem("No line gives hash=.", _TRUNCATE, result.dir.accuracy / layout.ACCURACY_TXT)


@result_rule("ACC004", official=True)
def whole_data_set(result: Result) -> Iterator[Problem]:
    """The accuracy run covered the whole data set."""
    key = "effective_accuracy_sample_count"
    key = key if key in result.accuracy.records else "qsl_reported_total_count"
    yield from expect(result.accuracy, key, result.benchmark.samples, "Run on all the samples.")


@result_rule("ACC005", official=True)
def no_errors(result: Result) -> Iterator[Problem]:
    """LoadGen logged no error in the accuracy run."""
    yield from logged_errors(result.accuracy)


@result_rule("ACC006", official=False, severity="warning")
def own_run(result: Result) -> Iterator[Problem]:
    """The accuracy log comes from an accuracy run of this scenario."""
    fix = "Put this scenario's own accuracy run here."
    yield from expect(result.accuracy, "effective_test_mode", "AccuracyOnly", fix)
    yield from expect(result.accuracy, "effective_scenario", loadgen_scenario(result), fix)
