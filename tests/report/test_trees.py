"""The report of a tree or a tarball, from any harness."""

import json
import shutil
import tarfile

import pytest

from mlperf_submit.errors import BadInput
from mlperf_submit.packaging.package import Options, package
from tests.support.pages import report
from tests.support.trees import everything

TPOT = "result_time_per_output_token_99.00_percentile_ns"


@pytest.fixture
def page(tmp_path):
    return tmp_path / "out/report.html"


def by_scenario(made):
    return {result["scenario"]: result for result in made["results"]}


def test_a_valid_tree_is_ready_to_package_and_its_tarball_to_submit(maker, page, tmp_path):
    made = report(maker.root, page)
    assert (made["state"], made["headline"]) == ("ready", "Ready to package")
    assert made["steps"][-2]["command"].startswith(f"mlperf-submit package {maker.root} -o")
    offline = by_scenario(made)["Offline"]
    assert (offline["score"], offline["per_accelerator"]) == (1000, 125)
    for words in ("TTFT p99 1,800 ms under 2,000 ms +10.0%", "TEST06 passed", "6.0.17 @ abc"):
        assert words in made["text"]
    assert "does not record where each value came from" in made["text"]

    tarball = package([maker.root], tmp_path / "a.tar.gz", Options()).tarball
    made = report(tarball, page)
    assert made["headline"] == "Ready to submit"
    assert (tmp_path / "a.tar.gz.sha256").read_text().split()[0] in made["text"]


def test_a_tarball_that_its_manifest_does_not_vouch_for_is_not_ready(maker, page, tmp_path):
    tarball = package([maker.root], tmp_path / "a.tar.gz", Options()).tarball
    with tarfile.open(tarball, "w:gz") as tar:
        tar.add(maker.root / "closed", "closed")
    assert report(tarball, page)["state"] == "errors"


def test_an_error_comes_first_with_its_fix_and_bears_only_on_its_result(maker, page):
    maker.set(f"{maker.places['Server'].performance}/mlperf_log_detail.txt", TPOT, 125e6)
    made = report(maker.root, page)
    assert made["summary"] == "2 of 3 results are valid, and the check found 1 error."
    assert "box/llama3.1-8b/Server: TPOT p99 is 125 ms" in made["steps"][0]["what"]
    assert "target_qps" in made["steps"][0]["how"]
    assert [r["scenario"] for r in made["results"] if r["status"] != "valid"] == ["Server"]
    assert "\N{MINUS SIGN}25.0% TPOT p99" in made["text"]


def test_a_warning_that_stops_the_official_checker_is_not_green(maker, page):
    path = maker.root / maker.system_json
    path.write_text(path.read_text(), "utf-8-sig")
    made = report(maker.root, page)
    assert (made["state"], made["headline"]) == ("errors", "Cannot be submitted yet")


def test_each_audit_has_its_own_outcome(maker, page):
    maker.replace(maker.places["Server"].audit_verdict("TEST06"), "True", "False")
    shutil.rmtree(maker.root / maker.places["Offline"].audit("TEST06"))
    text = report(maker.root, page)["text"]
    assert [text.count(f"TEST06 {o}") >= 1 for o in ("passed", "not passed", "missing")] == [
        True
    ] * 3


def test_a_latency_and_a_system_without_accelerators_are_not_divided(maker, page):
    maker.set(maker.system_json, "system_type", "edge")
    maker.add_result("resnet", "SingleStream")
    assert by_scenario(report(maker.root, page))["SingleStream"]["per_accelerator"] is None
    maker.set(maker.system_json, "accelerators_per_node", "0")
    assert by_scenario(report(maker.root, page))["Offline"]["per_accelerator"] is None


@pytest.mark.parametrize("content", ["", "[1]", "\0\0\0", '{"format": 1, "origins": 3}', None])
def test_damaged_files_are_findings_and_the_page_is_still_made(maker, page, content):
    maker.write(maker.submitter.origins("box"), "{}")
    maker.write(maker.submitter.run_records("box"), "{}")
    for path in [path for path in maker.root.rglob("*") if path.is_file()]:
        path.unlink() if content is None else path.write_text(content)
    assert report(maker.root, page)["state"] == "errors"


@pytest.mark.parametrize("round_name", ["v5.1", "v6.1"])
def test_every_benchmark_division_and_format_has_a_score(tmp_path, page, round_name):
    results = report(everything(tmp_path / "all", round_name), page)["results"]
    assert len(results) > 100
    assert all(result["score"] and result["status"] == "valid" for result in results)


def test_a_secret_in_the_tree_is_not_in_the_page(maker, page, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", own := "a<long&private>value")
    maker.set(maker.system_json, "sw_notes", f"with hf_{'a1' * 17} and {own}.")
    assert "with [secret] and [secret]." in report(maker.root, page)["text"]


def test_the_page_goes_neither_into_the_tree_nor_over_another_kind_of_file(maker, tmp_path):
    with pytest.raises(BadInput, match="inside the tree"):
        report(maker.root, maker.root / "closed/report.html")
    with pytest.raises(BadInput, match="is HTML"):
        report(maker.root, tmp_path / "a.tar.gz")
    assert sorted(path.name for path in tmp_path.glob("*")) == ["tree"]


@pytest.mark.slow
def test_published_results_have_the_official_scores(outside_data, tmp_path, page):
    published = outside_data / "published"
    made = report(published / "v6.0.tar.xz", page, "--against", published / "expected-v6.0.csv")
    assert made["summary"].startswith("175 of 180 results are valid")
    expected = (published / "expected-v6.0.csv").read_text()
    valid = [result for result in made["results"] if result["status"] == "valid"]
    assert all(f'"{json.dumps(float(result["score"]))}"' in expected for result in valid)
    assert len(made["comparisons"]) >= len(valid)
