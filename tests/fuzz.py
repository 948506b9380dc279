"""Fuzzes the parsers with atheris, which is not among the pinned packages.

    pip install atheris
    python -m tests.fuzz CORPUS_FOLDER -dict=tests/fuzz.dict -max_total_time=300

Add whatever it finds to AWKWARD in tests/check/test_parsers.py.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris

with atheris.instrument_imports(include=["mlperf_check"]):
    from tests.check.parsers import SEEDS, parse_every_way

if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    for index, seed in enumerate(SEEDS):
        Path(sys.argv[1], f"seed-{index}").write_bytes(seed)
    with TemporaryDirectory() as scratch:
        atheris.Setup(sys.argv, lambda content: parse_every_way(content, Path(scratch)))
        atheris.Fuzz()
