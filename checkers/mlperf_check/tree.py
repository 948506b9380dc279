"""A view of a submission tree that reads each file once, when it is first asked for."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from mlperf_check import layout
from mlperf_check.errors import BadInput
from mlperf_check.layout import ResultDir, SubmitterDir
from mlperf_check.logs.accuracy import Scores, parse_scores
from mlperf_check.logs.detail import DetailLog, parse_detail
from mlperf_check.rounds import Benchmark, Round

MAX_FILE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Tree:
    root: Path

    def folders(self, path: PurePosixPath) -> list[str]:
        parent = self.root / path
        return sorted(p.name for p in parent.iterdir() if p.is_dir()) if parent.is_dir() else []

    def submitters(self) -> list[SubmitterDir]:
        return [
            SubmitterDir(division, name)
            for division in layout.DIVISIONS
            for name in self.folders(PurePosixPath(division))
        ]

    def results(self, submitter: SubmitterDir) -> Iterator[ResultDir]:
        for system in self.folders(submitter.results):
            for benchmark in self.folders(submitter.results / system):
                for scenario in self.folders(submitter.results / system / benchmark):
                    yield ResultDir(submitter, system, benchmark, scenario)

    def size(self, path: PurePosixPath) -> int:
        """The size of a file that must be there, and must not be empty."""
        if not (self.root / path).is_file():
            raise BadInput("This file is missing.", "Add it.", path)
        if not (size := (self.root / path).stat().st_size):
            raise BadInput("This file is empty.", "Replace it with the real one.", path)
        return size

    def text(self, path: PurePosixPath) -> str:
        fix = "Replace it with the real one."
        if self.size(path) > MAX_FILE_BYTES:
            raise BadInput(f"This file is over {MAX_FILE_BYTES >> 20} MiB.", fix, path)
        try:
            return (self.root / path).read_text(encoding="utf-8", errors="replace")
        except OSError as error:
            raise BadInput(f"This file cannot be read: {error.strerror}.", fix, path) from error

    def detail(self, folder: PurePosixPath) -> DetailLog:
        path = folder / layout.DETAIL_LOG
        return parse_detail(self.text(path), path)

    def json_object(self, path: PurePosixPath) -> dict[str, Any]:
        fix = "Save it as one JSON object, in UTF-8 without a byte order mark."
        try:
            value = json.loads(self.text(path))
        except (ValueError, RecursionError) as error:
            line = getattr(error, "lineno", None)
            raise BadInput(f"This is not valid JSON: {error}.", fix, path, line) from error
        if not isinstance(value, dict):
            raise BadInput("This is not a JSON object.", fix, path)
        return value


@dataclass(frozen=True)
class Submitter:
    tree: Tree
    dir: SubmitterDir


@dataclass(frozen=True)
class Result:
    """One scenario folder of a benchmark that the round knows."""

    tree: Tree
    dir: ResultDir
    round: Round
    benchmark: Benchmark
    scenario: str  # as the rules spell it; the folder may be in lower case

    @property
    def division(self) -> str:
        return self.dir.submitter.division

    @cached_property
    def performance(self) -> DetailLog:
        return self.tree.detail(self.dir.performance)

    @cached_property
    def accuracy(self) -> DetailLog:
        return self.tree.detail(self.dir.accuracy)

    @cached_property
    def scores(self) -> Scores:
        return parse_scores(self.tree.text(self.dir.accuracy / layout.ACCURACY_TXT))

    @cached_property
    def system(self) -> dict[str, Any]:
        return self.tree.json_object(self.dir.system_json)
