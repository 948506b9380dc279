import hashlib
import random

import pytest

from mlperf_submit.packaging.truncate import copy_truncated


@pytest.mark.parametrize("size", [0, 4095, 4096, 5000, 8199, 100_000])
def test_a_copy_keeps_both_ends_and_the_hash_is_of_the_whole(tmp_path, size):
    whole = random.Random(size).randbytes(size)
    (tmp_path / "log").write_bytes(whole)
    line = copy_truncated(tmp_path / "log", tmp_path / "copy")
    assert line == f"hash={hashlib.sha256(whole).hexdigest()}\n"
    short = whole if size < 4096 else whole[:4096] + b"\n\n...\n\n" + whole[-4096:]
    assert ((tmp_path / "copy").read_bytes(), (tmp_path / "log").read_bytes()) == (short, whole)
