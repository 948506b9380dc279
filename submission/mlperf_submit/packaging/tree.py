"""Lays out the submission tree."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mlperf_check import layout
from mlperf_check.layout import ResultDir, SubmitterDir
from mlperf_submit.packaging.contents import BenchmarkContents, Contents, ResultContents
from mlperf_submit.packaging.documents import render
from mlperf_submit.packaging.source import copy_harness
from mlperf_submit.packaging.truncate import copy_truncated
from mlperf_submit.runs import ACCURACY, PERFORMANCE

_LOGS = (layout.SUMMARY_LOG, layout.DETAIL_LOG)


@dataclass(frozen=True)
class _Writer:
    root: Path

    def place(self, path: str) -> Path:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        return self.root / path

    def text(self, path: str, text: str) -> None:
        self.place(path).write_text(text, encoding="utf-8")

    def json(self, path: str, fields: Mapping[str, str]) -> None:
        self.text(path, json.dumps(dict(fields), indent=2) + "\n")

    def copy(self, source: Path, folder: str, *names: str) -> None:
        for name in names:
            shutil.copyfile(source / name, self.place(f"{folder}/{name}"))


def assemble(contents: Contents, root: Path) -> None:
    """Write the tree under `root`, which must not hold one yet."""
    system, write = contents.system, _Writer(root)
    submitter = SubmitterDir(system.division, system.submitter, system.round.layout == "split")
    write.json(submitter.system_json(system.id), contents.description)
    write.text(submitter.calibration, render("calibration", contents=contents))
    if system.is_rehearsal:
        write.text(submitter.rehearsal_notice, render("rehearsal", contents=contents))

    copy_harness(root / submitter.src / "harness", contents.image)
    if contents.image:
        write.text(f"{submitter.src}/{system.id}.lock", contents.image.lock.text)
    write.text(f"{submitter.src}/{system.id}.yaml", system.document.text)
    if system.round_file:
        write.copy(system.round_file.parent, submitter.src, system.round_file.name)
    for benchmark in contents.benchmarks:
        name = benchmark.config.name
        readme = render("source", contents=contents, benchmark=benchmark)
        write.text(f"{submitter.src}/{name}/{layout.README}", readme)
        for result in benchmark.results:
            place = ResultDir(submitter, system.id, name, result.scenario)
            _write_result(write, place, contents, benchmark, result)


def _write_result(
    write: _Writer,
    place: ResultDir,
    contents: Contents,
    benchmark: BenchmarkContents,
    result: ResultContents,
) -> None:
    readme = render("result", contents=contents, benchmark=benchmark, result=result)
    write.text(f"{place.config}/{layout.README}", readme)
    write.json(place.measurements, result.measurements)

    performance, accuracy = result.runs[PERFORMANCE].folder, result.runs[ACCURACY].folder
    write.copy(performance, place.config, layout.USER_CONF)
    write.copy(performance, place.performance, *_LOGS)
    write.copy(accuracy, place.accuracy, *_LOGS)
    log = write.place(f"{place.accuracy}/{layout.ACCURACY_LOG}")
    hash_line = copy_truncated(accuracy / layout.ACCURACY_LOG, log)
    write.text(f"{place.accuracy}/{layout.ACCURACY_TXT}", result.accuracy + hash_line)

    for test, verdict in result.audits.items():
        folder = result.runs[test].folder
        write.text(place.audit_verdict(test), verdict)
        write.copy(folder, place.audit_accuracy(test), layout.ACCURACY_LOG)
        # Not required, but they show a reviewer that the audit's settings applied.
        write.copy(folder, place.audit_performance(test), *_LOGS)
