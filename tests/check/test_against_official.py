"""Generated trees, beside MLCommons' checker. They cover what the published rounds lack."""

import csv
import json
from pathlib import Path

import pytest

from mlperf_check import check
from mlperf_check.render.summary import as_csv
from mlperf_check.rounds import round_names
from tests.check.cases import CASES
from tests.check.official import run_official
from tests.support import power
from tests.support.trees import TreeMaker, everything


@pytest.fixture
def checkout(checkout, monkeypatch):
    approved = Path(
        checkout, "tools/submission/submission_checker/checks/power/sources_checksums.json"
    )
    monkeypatch.setattr(power, "SOURCES", json.loads(approved.read_text())[0])
    return checkout


def differences(report, root, official):
    """By result: the columns in which the two summaries differ, or the one summary that has it."""

    def by_key(rows):
        return {(row["Location"], row["Units"] in ("Watts", "millijoules")): row for row in rows}

    ours = by_key(csv.DictReader(as_csv(report, str(root)).splitlines()))
    theirs = by_key(official.rows)
    found = {key[0]: {"ours" if key in ours else "theirs"} for key in ours.keys() ^ theirs.keys()}
    for key in ours.keys() & theirs.keys():
        theirs[key]["design_power_watts"] = theirs[key]["design_power_watts"].replace("None", "")
        if columns := {c for c, value in ours[key].items() if value != theirs[key][c]} - {
            "inferred"
        }:
            found[key[0]] = columns
    return found


@pytest.mark.parametrize("name", round_names())
def test_valid_trees_get_the_same_summary(checkout, tmp_path, name):
    root = everything(tmp_path / "tree", name)
    for location, columns in differences(
        check(root), root, run_official(checkout, root, name)
    ).items():
        if name == "v5.0" and "gptj" in location:
            # It asks GPT-J for TEST06, fails its Offline runs, and labels its tokens as samples.
            assert columns in ({"ours"}, {"Units"})
        elif name == "v5.0" and "llama2-70b-interactive" in location:
            assert columns == {"Units"}
        else:  # it labels these samples as tokens
            assert ("-endpoints/" in location, columns) == (True, {"Units"}), location


def test_power_and_inferred_results_get_the_same_summary(checkout, tmp_path):
    maker = TreeMaker(tmp_path / "tree", system_type="edge")
    power.add_power(maker, maker.add_result("resnet", "SingleStream"))
    power.add_power(maker, maker.add_result("resnet", "MultiStream", logged="SingleStream"))
    power.add_power(maker, maker.add_result("resnet", "Offline", logged="MultiStream"))
    official = run_official(checkout, maker.root, "v6.1")
    assert (len(official.rows), differences(check(maker.root), maker.root, official)) == (6, {})


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.expected)
def test_a_finding_is_official_when_that_checker_stops(checkout, tmp_path, case):
    case.build(tmp_path / "tree")
    (finding,) = check(tmp_path / "tree", round=case.round).findings
    assert finding.official == (not run_official(checkout, tmp_path / "tree", case.round).passed)
