import json
import shutil

import pytest

from mlperf_check import BadInput, check
from mlperf_check.rounds import load_round, round_names
from tests.support.trees import TreeMaker

NEXT = """\
name: v7.0
extends: v6.1
seeds:
  qsl_rng_seed: 18446744073709551615
  sample_index_rng_seed: 2
  schedule_rng_seed: 3
remove: [rgat]
benchmarks:
  llama3.1-8b:
    token_limits: {Server: {ttft_ms: 1000}}
  llama9:
    like: llama3.1-8b
    samples: 99
"""


def test_a_round_file_changes_only_what_it_names(tmp_path):
    (tmp_path / "next.yaml").write_text(NEXT, encoding="utf-16")
    new, old = load_round(tmp_path / "next.yaml"), load_round("6.1")
    assert (new.name, new.seeds.qsl_rng_seed, new.loadgen_wheel) == ("v7.0", 2**64 - 1, None)
    assert new.benchmarks.keys() ^ old.benchmarks.keys() == {"rgat", "llama9"}
    assert new.benchmarks["whisper"] == old.benchmarks["whisper"]
    llama9, limits = new.benchmarks["llama9"], new.benchmarks["llama9"].token_limits["Server"]
    assert (llama9.samples, llama9.aliases, limits.ttft_ms, limits.tpot_ms) == (99, (), 1000, 100)


def test_a_tree_of_a_new_round_asks_for_it_and_then_passes(tmp_path):
    (tmp_path / "next.yaml").write_text(NEXT)
    TreeMaker(tmp_path / "tree", tmp_path / "next.yaml").add("llama9")
    with pytest.raises(BadInput, match="belongs to no built-in round"):
        check(tmp_path / "tree")
    report = check(tmp_path / "tree", round=tmp_path / "next.yaml")
    assert (report.round, report.findings, len(report.results)) == ("v7.0", (), 3)


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("v6.1", "v6.2", 2, "Did you mean v6.1?"),
        ("seeds", "seed", 3, "Did you mean seeds?"),
        ("  schedule_rng_seed: 3\n", "", 3, "has no schedule_rng_seed"),
        ("615", "616", 4, "maximum"),
        (": 2\n", ": 2.0e18\n", 5, "whole number"),
        ("[rgat]", "[rgta]", 7, "Did you mean rgat?"),
        ("Server", "Sever", 10, "Did you mean Server?"),
        ("like: llama3.1-8b", "like: llama3.1-9b", 12, "Did you mean llama3.1-8b?"),
        ("    like: llama3.1-8b\n", "", 11, "llama9 is not complete"),
        ("samples: 99", "accuracy: {ROGUE1: {min: 1}}", 13, "Did you mean ROUGE1?"),
        ("samples: 99", "audits: {TEST07: {}}", 13, "no test07_accuracy_threshold"),
        ("name: v7.0", "name: v7.0\nformat: 2", 2, "Upgrade"),
    ],
)
def test_a_mistake_in_a_round_file(tmp_path, old, new, line, words):
    (tmp_path / "next.yaml").write_text(NEXT.replace(old, new))
    with pytest.raises(BadInput) as caught:
        load_round(tmp_path / "next.yaml")
    assert (caught.value.line, words in f"{caught.value} {caught.value.fix}") == (line, True)


def test_most_results_decide_the_round(maker, server):
    seed = load_round("v6.0").seeds.sample_index_rng_seed
    maker.set(
        f"{server.performance}/mlperf_log_detail.txt", "effective_sample_index_rng_seed", seed
    )
    report = check(maker.root)
    assert (report.round, [finding.code for finding in report.findings]) == ("v6.1", ["PERF004"])


def test_seeds_that_do_not_fit_the_layout_ask_for_the_round(tmp_path):
    TreeMaker(tmp_path, "v5.1").add("whisper")
    for name in ("code", "compliance", "measurements"):
        shutil.rmtree(tmp_path / "closed/Acme" / name)
    with pytest.raises(BadInput, match=r"seeds of v5\.1, but"):
        check(tmp_path)


@pytest.mark.parametrize("name", round_names())
def test_figures_equal_those_extracted_from_the_official_checker(outside_data, name):
    official = json.loads((outside_data.parent / "facts/round-constants.json").read_text())[
        "rounds"
    ][name]
    ours = load_round(name)
    assert (ours.seeds.by_name(), set(ours.benchmarks)) == (
        official["seeds"],
        set(official["benchmarks"]),
    )
    for key, theirs in official["benchmarks"].items():
        benchmark = ours.benchmarks[key]
        assert (benchmark.samples, list(benchmark.audits)) == (
            theirs["performance_samples_min"],
            theirs["audit_tests"],
        )
        assert theirs["offline_samples_min"] in (
            None,
            benchmark.offline_samples or benchmark.samples,
        )
        assert {kind: benchmark.offered(kind) for kind in benchmark.scenarios} == {
            kind: {*lists["required"], *lists["optional"]}
            for kind, lists in theirs["scenarios"].items()
        }
        for scenario, metrics in theirs["accuracy"].items():
            assert {
                m: t.bounds(benchmark.share) for m, t in benchmark.targets(scenario).items()
            } == {m: (bounds.get("min"), bounds.get("max")) for m, bounds in metrics.items()}
        assert {
            s: (t.ttft_ms * 1e6, t.tpot_ms * 1e6) for s, t in benchmark.token_limits.items()
        } == {s: (t["ttft"], t["tpot"]) for s, t in theirs["token_latency_limit_ns"].items()}
