"""The rules on real results, beside the verdicts of MLCommons' checker."""

import csv
import tarfile
from dataclasses import replace

import pytest

from mlperf_check.engine import check
from mlperf_check.rounds import load_round

V6_0_SEEDS = {
    "qsl_rng_seed": 2465351861681999779,
    "sample_index_rng_seed": 14276810075590677512,
    "schedule_rng_seed": 3936089224930324775,
}


def test_published_llama_results_get_the_official_verdicts_and_scores(outside_data, tmp_path):
    with tarfile.open(outside_data / "published/v6.0.tar.xz") as tar:
        tar.extractall(tmp_path, filter="data")
    with (outside_data / "published/expected-v6.0.csv").open() as file:
        official = {
            "/".join(
                (
                    r["Division"],
                    r["Organization"],
                    "results",
                    r["Platform"],
                    r["Model"],
                    r["Scenario"],
                )
            ): float(r["Result"])
            for r in csv.DictReader(file)
            if r["Model"] in ("llama3.1-8b", "llama3_1-8b") and r["Units"] == "Tokens/s"
        }
    # For this benchmark, the two rounds differ only in their seeds.
    report = check(tmp_path, replace(load_round("v6.1"), seeds=V6_0_SEEDS))
    ours = {str(r.path): r.figures[0].value for r in report.results if r.valid}
    assert len(official) > 20
    assert ours == pytest.approx(official)
