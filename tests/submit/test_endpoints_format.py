"""`audit --logs`, `package --infer` and the report, on the output of mlcommons/endpoints."""

import json

import pytest
from click.testing import CliRunner

from mlperf_check import check
from mlperf_submit.cli.audit import audit
from mlperf_submit.packaging.stage import infer_results
from mlperf_submit.report.tree import read_tree
from tests.support.trees import TreeMaker

WAN = "wan-2.2-t2v-a14b"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({}, "passed: TEST04 rate is 101 samples/s and must be under 110 samples/s (+8.18%)."),
        ({"audit_qps": 115, "threshold": 0.2}, "FAILED: TEST04 rate is 115"),
        ({"audit_completed": 3}, "FAILED: The output_caching phase completed 3 of 64"),
        ({"passed": False}, "FAILED: It does not record a pass."),
        ({"ref_qps": None}, "FAILED: It does not give the two rates"),
    ],
)
def test_audit_logs_judges_the_caching_test_by_its_figures(tmp_path, change, words):
    maker = TreeMaker(tmp_path / "tree")
    place = maker.add_result(WAN, "Offline", endpoints=True)
    for key, value in change.items():
        maker.set(place.endpoints_audit("output_caching_test"), key, value)
    options = ["--benchmark", WAN, "-o", str(tmp_path / "out"), "--format=json"]
    done = CliRunner().invoke(audit, ["--logs", str(maker.root / place.path), *options])
    (outcome,) = json.loads(done.stdout)["tests"]
    assert outcome["note"].startswith(words)
    is_copied = (tmp_path / "out/audit/audit_output_caching_test.json").exists()
    assert (done.exit_code, is_copied) == ((1, False) if change else (0, True))


def test_no_scenario_is_inferred_from_an_endpoints_run(tmp_path):
    maker = TreeMaker(tmp_path, system_type="edge")
    maker.add_result("llama3.1-8b-edge", "SingleStream", endpoints=True)
    assert list(infer_results(tmp_path, maker.round, ())) == []


def test_the_report_has_the_audits_the_settings_and_the_percentiles(tmp_path):
    maker = TreeMaker(tmp_path)
    maker.add("gpt-oss-120b", endpoints=True)
    failing = maker.add(WAN, endpoints=True)["Offline"]
    maker.set(failing.endpoints_audit("output_caching_test"), "audit_qps", 200)
    tree = read_tree(str(tmp_path), check(tmp_path), maker.round, ())
    results = {(result.benchmark, result.scenario): result for result in tree.results}
    server = results["gpt-oss-120b", "Server"]
    assert (server.audits, len(server.plots)) == ({"TEST09": "passed"}, 2)
    assert server.settings["Endpoints client"]["load_pattern.target_qps"] == "101.5"
    assert results[WAN, "Offline"].audits == {"TEST04": "not passed"}
