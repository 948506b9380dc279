"""The fuzzer's target, on its seeds and on inputs that are awkward for some parser."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlperf_check.logs.scores import parse_scores
from tests.check.parsers import PARSERS, SEEDS, parse_every_way

AWKWARD = [
    b'a: "\\UFFFFFFFF"',
    b'a: "\\U00110000"',
    b"%YAML 1." + b"9" * 5000 + b"\n---\na: 1",
    b'{"a": ' + b"9" * 5000 + b"}",
    b':::MLLOG {"key": "a", "metadata": {}, "value": 1e999}',
    b':::MLLOG {"key": "a", "metadata": {}, "value": "\\ud800"}',
    "Time,07-25-2025 15:00:²,Watts,1".encode("latin-1"),
    b"Time,07-25-99999999999999999999 15:00:00.0,Watts,1",
    b"\xff\xfea",
]


@pytest.mark.parametrize("content", AWKWARD, ids=lambda content: str(content[:20]))
def test_an_awkward_input_is_refused_with_a_message(tmp_path, content):
    assert parse_every_way(content, tmp_path) < len(PARSERS)


@given(st.sampled_from(SEEDS), st.integers(0, 400), st.binary(max_size=4))
def test_a_changed_seed_is_read_or_refused_with_a_message(tmp_path_factory, seed, at, other):
    changed = seed[:at] + other + seed[at + 1 :]
    assert parse_every_way(changed, tmp_path_factory.getbasetemp()) < len(PARSERS)


@pytest.mark.parametrize("number", ["1.2.3", ".", "9" * 400])
def test_a_malformed_score_is_not_read(number):
    assert parse_scores(f"'rouge1': {number}", ["ROUGE1"]).readings == []
