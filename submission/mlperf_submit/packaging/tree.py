"""Lays out the submission tree."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mlperf_check import layout
from mlperf_check.layout import ResultDir, SubmitterDir
from mlperf_submit.packaging.contents import Contents
from mlperf_submit.packaging.documents import render
from mlperf_submit.packaging.source import copy_harness
from mlperf_submit.packaging.speculation import disclosure
from mlperf_submit.packaging.truncate import TRUNCATED_AUDITS, copy_with_scores
from mlperf_submit.runs import ACCURACY, ENDPOINTS_FILES, PERFORMANCE, FinishedRun


@dataclass(frozen=True)
class _Writer:
    root: Path

    def place(self, path: str) -> Path:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        return self.root / path

    def text(self, path: str, text: str) -> None:
        self.place(path).write_text(text, encoding="utf-8")

    def json(self, path: str, fields: Mapping[str, object]) -> None:
        self.text(path, json.dumps(dict(fields), indent=2) + "\n")

    def folder(self, source: Path, path: str) -> None:
        hidden = shutil.ignore_patterns(".*", "__pycache__")
        shutil.copytree(source, self.place(path), True, hidden, shutil.copyfile, dirs_exist_ok=True)

    def copy(self, source: Path, folder: str, *names: str) -> None:
        for name in names:
            shutil.copyfile(source / name, self.place(f"{folder}/{name}"))


def assemble(contents: Contents, root: Path) -> None:
    """Write the tree under `root`, which must not hold one yet."""
    system = contents.system
    write = _Writer(root)
    submitter = SubmitterDir(system.division, system.submitter, system.round.layout == "split")
    write.json(submitter.system_json(system.id), contents.description)
    write.text(submitter.calibration, render("calibration", contents=contents))
    if system.is_rehearsal:
        write.text(submitter.rehearsal_notice, render("rehearsal", contents=contents))

    harness = copy_harness(root / submitter.src, contents.image)
    write.text(f"{submitter.src}/{system.id}.yaml", system.document.text)
    if contents.image:
        write.text(f"{submitter.src}/{system.id}.lock", contents.image.lock.text)
    if system.round_file:
        write.copy(system.round_file.parent, submitter.src, system.round_file.name)
    if own := {b.name: b.official for b in system.benchmarks if b.name != b.official}:
        write.json(submitter.model_mapping, own)
    causes = {}
    for benchmark in contents.benchmarks:
        name = benchmark.config.name
        readme = render("source", contents=contents, benchmark=benchmark, harness=harness)
        write.text(f"{submitter.src}/{name}/{layout.README}", readme)
        if (theirs := benchmark.config.source) and theirs.is_dir():
            write.folder(theirs, f"{submitter.src}/{name}/{system.id}")
        for result in benchmark.results:
            place = ResultDir(submitter, system.id, name, result.scenario)
            drafts = disclosure(system, benchmark.config, result)
            readme = render(
                "result", contents=contents, benchmark=benchmark, result=result, drafts=drafts
            )
            write.text(f"{place.config}/{layout.README}", readme)
            write.json(
                place.measurements, {**result.measurements, **(drafts.fields if drafts else {})}
            )

            if manifests := contents.manifests.get((name, result.scenario)):
                write.text(f"{submitter.src}/{name}/{system.id}-{result.scenario}.yaml", manifests)
            for kind, run in result.runs.items():
                causes[_write_run(write, place, kind, run, result.verdicts[kind])] = run.causes
    write.json(submitter.run_records(system.id), causes)


def _write_run(
    write: _Writer, place: ResultDir, kind: str, run: FinishedRun, verdicts: Mapping[str, str]
) -> str:
    """Returns the run's folder in the tree."""
    if (endpoints := run.folder / ENDPOINTS_FILES).is_dir():
        write.folder(endpoints, place.path)
        return f"{place.path}/{kind}"
    if kind == PERFORMANCE:
        write.copy(run.folder, place.config, layout.USER_CONF)
        write.copy(run.folder, place.performance, *layout.RUN_LOGS)
        return place.performance

    if kind == ACCURACY:
        write_judged(run.folder, write.root / place.accuracy, kind, verdicts)
        return place.accuracy
    write_judged(run.folder, write.root / place.audit(kind), kind, verdicts)
    return place.audit(kind)


def write_judged(
    source: Path, target: Path, kind: str, verdicts: Mapping[str, str], log: Path | None = None
) -> None:
    """The folder of an accuracy run or an audit test, as the official checker reads it."""
    write = _Writer(target)
    log = log or source / layout.ACCURACY_LOG
    logs, responses = (".", ".") if kind == ACCURACY else ("performance/run_1", "accuracy")
    for name, text in verdicts.items():
        write.text(name, text)
    # TEST06 need not have these, but they show a reviewer that its settings applied.
    write.copy(source, logs, *(name for name in layout.RUN_LOGS if (source / name).exists()))
    if kind == ACCURACY or kind in TRUNCATED_AUDITS:
        scores = write.place(f"{responses}/{layout.ACCURACY_TXT}")
        before = verdicts.get(str(scores.relative_to(target)), "").encode()
        if after := copy_with_scores(log, before, scores.with_name(layout.ACCURACY_LOG), kind):
            scores.write_bytes(after)
    elif kind == "TEST06":
        shutil.copyfile(log, write.place(f"{responses}/{layout.ACCURACY_LOG}"))
