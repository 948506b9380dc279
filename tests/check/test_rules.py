import shutil

import pytest

from mlperf_check.engine import check
from mlperf_check.errors import BadInput
from mlperf_check.rounds import load_round
from mlperf_check.rules import result_rule, submitter_rule
from tests.support.trees import OFFLINE, SERVER, SUBMITTER, SYSTEM, detail_line, write_valid_tree

PERFORMANCE = f"{SERVER}/performance/run_1/mlperf_log_detail.txt"
OFFLINE_PERFORMANCE = f"{OFFLINE}/performance/run_1/mlperf_log_detail.txt"
ACCURACY = f"{SERVER}/accuracy/mlperf_log_detail.txt"
SCORES = f"{SERVER}/accuracy/accuracy.txt"
AN_ERROR = detail_line("error_runtime", "Oops", error=True)
DELETE = object()

# code, path, text to replace (None for the whole file), what takes its place
FAULTS = [
    ("PERF001", PERFORMANCE, '"VALID"', '"INVALID"'),
    ("PERF002", PERFORMANCE, ":::", AN_ERROR + ":::"),
    ("PERF003", PERFORMANCE, "1900000000", "2000000000"),
    ("PERF003", PERFORMANCE, " 90000000", " 100000001"),
    ("PERF004", PERFORMANCE, "2747215439041700203", "2747215439041700204"),
    ("PERF005", PERFORMANCE, "600000", "599999"),
    ("PERF006", PERFORMANCE, "13368", "13367"),
    ("PERF006", OFFLINE_PERFORMANCE, "13368", "660"),
    ("PERF007", PERFORMANCE, '"Server"', '"Offline"'),
    ("PERF007", PERFORMANCE, 'latencies", "value": true', 'latencies", "value": false'),
    ("PERF008", PERFORMANCE, 'target", "value": 0', 'target", "value": 100'),
    ("PERF009", f"{SERVER}/user.conf", "9.3", "9.4"),
    ("ACC001", SCORES, "15.9", "15.7484"),
    ("ACC001", SCORES, "8163079", "8984409"),
    ("ACC002", SCORES, "8163079", "np.int64(8163079)"),
    ("ACC003", SCORES, "hash=", "hash: "),
    ("ACC003", f"{SERVER}/accuracy/mlperf_log_accuracy.json", None, " " * 10241),
    (
        "ACC004",
        ACCURACY,
        'accuracy_sample_count", "value": 13368',
        'accuracy_sample_count", "value": 9',
    ),
    ("ACC005", ACCURACY, ":::", AN_ERROR + ":::"),
    ("ACC006", ACCURACY, "AccuracyOnly", "PerformanceOnly"),
    (
        "AUD001",
        f"{SERVER}/TEST06/verify_accuracy.txt",
        "EOS check pass: True",
        "EOS check pass: False",
    ),
    ("SYS001", SYSTEM, '"cooling": "1"', '"cooling": ""'),
    ("SYS001", SYSTEM, '"accelerators_per_node": "1"', '"accelerators_per_node": 0'),
    ("SYS002", SYSTEM, "Available", "soon"),
    ("SYS002", SYSTEM, '"hw_notes"', '"notes"'),
    ("SYS003", SYSTEM, "Acme", "Other"),
    ("SYS004", f"{SERVER}/measurements.json", '"retraining": "x"', '"retraining": ""'),
    ("TREE002", PERFORMANCE, None, DELETE),
    ("TREE002", PERFORMANCE, None, ""),
    ("TREE002", PERFORMANCE, None, "\0\1\2"),
    ("TREE002", PERFORMANCE, "600000", '"long"'),
    ("TREE002", PERFORMANCE, "}}\n", "\n"),
    ("TREE002", SYSTEM, None, "[" * 100_000),
    ("TREE002", f"{SERVER}/TEST06/verify_accuracy.txt", None, DELETE),
    ("TREE005", f"{SERVER}/README.md", None, "\n"),
    ("TREE006", f"{SERVER}/accuracy/mlperf_log_summary.txt", None, DELETE),
    ("TREE008", f"{SERVER}/.DS_Store", None, "x"),
    ("TREE009", f"{SUBMITTER}/REHEARSAL.md", None, "x"),
    ("TREE009", SYSTEM, '"sw_notes": "1"', '"sw_notes": "REHEARSAL: not a result"'),
]


@pytest.fixture
def tree(tmp_path):
    return write_valid_tree(tmp_path)


def found(report):
    return [(finding.code, str(finding.path)) for finding in report.findings]


def test_a_valid_tree_has_no_findings(tree):
    report = check(tree)
    assert (report.round, report.findings) == ("v6.1", ())
    assert [(str(r.path), r.valid, r.figures[0].value) for r in report.results] == [
        (OFFLINE, True, 1600.5),
        (SERVER, True, 1200.5),
    ]


@pytest.mark.parametrize(("code", "path", "old", "new"), FAULTS, ids=[f[0] for f in FAULTS])
def test_one_fault_gives_one_finding(tree, code, path, old, new):
    file = tree / path
    if new is DELETE:
        file.unlink()
    else:
        file.write_text(new if old is None else file.read_text().replace(old, new, 1))
    report = check(tree)
    assert found(report) == [(code, path)]
    for result in report.results:
        untouched = "/results/" in path and not path.startswith(str(result.path))
        assert result.valid == (untouched or report.findings[0].severity == "warning")


def test_every_rule_is_tried():
    codes = [rule.code for book in (result_rule, submitter_rule) for rule in book.rules]
    assert sorted(codes) == sorted({f[0] for f in FAULTS} - {"TREE002"} | {"TREE004", "TREE007"})


@pytest.mark.parametrize(
    ("folder", "finding"),
    [
        (SERVER, ("TREE004", SERVER.rpartition("/")[0])),
        (f"{SUBMITTER}/src", ("TREE007", f"{SUBMITTER}/src")),
        (f"{SUBMITTER}/results", ("TREE001", ".")),
    ],
)
def test_a_missing_folder(tree, folder, finding):
    shutil.rmtree(tree / folder)
    assert found(check(tree)) == [finding]


def test_a_finding_has_the_line_of_its_record(tree):
    file = tree / PERFORMANCE
    file.write_text(file.read_text().replace("600000", "1"))
    (finding,) = check(tree).findings
    assert "min_duration_ms" in file.read_text().splitlines()[finding.line - 1]


def test_interactive_is_held_to_its_own_limits(tree):
    (tree / SERVER).rename((tree / SERVER).with_name("interactive"))
    assert [code for code, _ in found(check(tree))] == ["PERF003", "PERF003"]


def test_the_open_division_needs_no_audit_or_accuracy_target(tree):
    shutil.rmtree(tree / SERVER / "TEST06")
    shutil.rmtree(tree / OFFLINE)
    (tree / SCORES).write_text("{'rouge1': 1.0}")
    (tree / SYSTEM).write_text((tree / SYSTEM).read_text().replace("closed", "open"))
    (tree / "closed").rename(tree / "open")
    assert [result.valid for result in check(tree).results] == [True]


def test_a_result_that_cannot_be_judged_is_not_called_valid(tree):
    (tree / SERVER).parent.rename((tree / SERVER).parent.with_name("resnet"))
    report = check(tree)
    assert {code for code, _ in found(report)} == {"TREE003"}
    assert [result.valid for result in report.results] == [False, False]


def test_a_mistyped_submitter_lists_those_found(tree):
    (finding,) = check(tree, submitter="Acne").errors
    assert SUBMITTER in finding.message


def test_a_submitter_folder_reads_as_its_tree(tree):
    assert check(tree / SUBMITTER) == check(tree)


def test_unknown_seeds_ask_for_the_round(tree):
    for file in (tree / PERFORMANCE, tree / OFFLINE_PERFORMANCE):
        file.write_text(file.read_text().replace("2085463073848966840", "7"))
    with pytest.raises(BadInput, match="no built-in round"):
        check(tree)
    assert {code for code, _ in found(check(tree, load_round("6.1")))} == {"PERF004"}
