"""The stand-in client does what the real one was recorded to do."""

import json

import pytest

from mlperf_submit.drivers.endpoints import result
from mlperf_submit.drivers.endpoints.client import STAND_IN
from tests.endpoints_client import cases

REAL = json.loads(cases.RECORDED.read_text())["cases"]
ONLY_THE_REAL = ("/osl_tokenization_s", "/accuracy_scores/osl_tokenize_s", "/run_config/")


@pytest.mark.parametrize("name", cases.CASES)
def test_it_sends_writes_and_fails_as_the_real_client_did(name, tmp_path, monkeypatch):
    monkeypatch.setenv(cases.KEY_VARIABLE, cases.KEY)
    ours, real = cases.observe(name, STAND_IN, tmp_path), dict(REAL[name])
    files = (path for path in (tmp_path / "run").rglob("*") if path.is_file())
    assert [path.name for path in files if cases.KEY.encode() in path.read_bytes()] == []
    if "failure" in real:
        # How many requests fail before the client is stopped depends on time.
        said, recorded = (one["cause"].rpartition("(s) ")[2] for one in (ours, real))
        assert (ours["failure"], said) == (real["failure"], recorded)
        return
    written, recorded = ours.pop("fields"), real.pop("fields")
    assert ours == real
    assert written.keys() == recorded.keys()
    for file, fields in written.items():
        assert set(fields) - set(recorded[file]) == {"/stand_in"}
        assert [
            f for f in set(recorded[file]) - set(fields) if not f.startswith(ONLY_THE_REAL)
        ] == []
    assert result.read_summary(tmp_path / "run/report").is_stand_in
