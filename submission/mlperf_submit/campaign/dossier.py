"""What the latest campaign knew and how it ended, kept in its store for the report."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from mlperf_check import Report
from mlperf_check.rounds import Round
from mlperf_submit.campaign.records import imports
from mlperf_submit.campaign.records.board import Process, Row
from mlperf_submit.campaign.running.ledger import Ledger
from mlperf_submit.campaign.session import Session
from mlperf_submit.config import Mode
from mlperf_submit.errors import BadInput, Error
from mlperf_submit.files import read_record, write_record
from mlperf_submit.probe.description import describe
from mlperf_submit.report.model import Step, System

_FILE = "dossier.json"
_FLAGS = {Mode.REHEARSAL: ["--rehearse"], Mode.SIMULATION: ["--simulate"]}


class Packed(msgspec.Struct, frozen=True):
    report: Report
    tarball: str | None  # from the working folder. None if the tree has errors.
    sha256: str = ""
    objections: tuple[str, ...] = ()  # of MLCommons' checker, if it rejects the tarball


class Dossier(msgspec.Struct, frozen=True):
    format: Literal[1]
    system: System
    round: Round
    mode: str
    official: dict[str, str]  # the benchmarks, by their folders' names
    command: str  # that goes on from here
    runs: list[Row]
    superseded: list[str]  # the folders of attempts that no longer count
    process: Process | None  # as on the board, until the campaign has ended
    problems: tuple[Step, ...] = ()
    packed: Packed | None = None


def read_dossier(store: Path) -> Dossier | None:
    if not (found := read_record(path := store / _FILE, Dossier)) and path.exists():
        fix = "Run `submit` again, which keeps the finished runs and writes it anew."
        raise BadInput("This file is damaged, or of a later format than 1.", fix, path)
    return found


@dataclass
class Keeper:
    session: Session
    earlier: set[Path]  # the attempts from before this command
    packed: Packed | None = None

    def dossier(self) -> Dossier:
        session, ready, root = self.session, self.session.ready, self.session.store.root
        system = ready.system
        engine = vars(session).get("engine")  # asking for one that is not set up could take minutes
        ledger = Ledger(ready, session.store, engine)
        slots = imports.needed(system, session.store)
        kept = {attempt.folder for attempt in map(ledger.finished, slots) if attempt}
        beside = {other for folder in kept for other in folder.parent.iterdir()}
        description = describe(system, ready.hardware, engine.software if engine else {})
        origins: dict[str, str] = {name: fact.origin for name, fact in description.facts.items()}
        files = {Path(system.document.path).name: system.document.text}
        return Dossier(
            format=1,
            system=System(
                system.division, system.submitter, system.id, description.values, origins, files
            ),
            round=system.round,
            mode=system.mode.value,
            official={benchmark.name: benchmark.official for benchmark in system.benchmarks},
            command=_command(Path(system.document.path), system.mode, root.parent),
            runs=[ledger.row(slot) for slot in slots],
            superseded=sorted(
                str(folder.relative_to(root)) for folder in (self.earlier | beside) - kept
            ),
            process=session.board.process,
            packed=self.packed,
        )

    def leaves_standing(self, before: Dossier, now: Dossier) -> bool:
        """Whether the earlier tarball is still the last word, as after a mistyped `run`."""
        inputs = [(one.mode, one.system.files, one.runs, one.superseded) for one in (before, now)]
        has_tarball = bool(before.packed and before.packed.tarball)
        is_idle = (
            self.earlier == _attempts(self.session) and not self.session.ready.checklist.errors
        )
        return has_tarball and is_idle and inputs[0] == inputs[1]


@contextmanager
def keeping_dossier(session: Session) -> Iterator[Keeper]:
    """Saves it now, for a campaign that is killed, and again with how the block ended."""
    path = session.store.root / _FILE
    keeper = Keeper(session, _attempts(session))
    before = read_record(path, Dossier)
    write_record(path, dossier := keeper.dossier(), durable=False)
    problems: tuple[Step, ...] = ()
    try:
        yield keeper
    except BaseException as error:
        problems = tuple(map(_problem, session.ready.checklist.errors)) or (_problem(error),)
        raise
    finally:
        with suppress(Error, OSError):  # a dead server or a full disk is for the run to report
            dossier = replace(keeper.dossier(), process=None)
        dossier = replace(dossier, problems=problems, packed=keeper.packed)
        if before and not keeper.packed and keeper.leaves_standing(before, dossier):
            dossier = before
        with suppress(OSError):
            write_record(path, dossier)


def _attempts(session: Session) -> set[Path]:
    return set(session.store.root.glob("runs/*/*/*/*"))


def _problem(error: BaseException) -> Step:
    """Only a message's first line: the rest can be a server's log, and the page is sent on."""
    if isinstance(error, Error):
        text = str(error) if isinstance(error, BadInput) else error.message
        return Step(text.partition("\n")[0], error.fix)
    return Step(str(error) if isinstance(error, OSError) else "It was interrupted.")


def _command(system_file: Path, mode: Mode, workdir: Path) -> str:
    is_named = system_file.parent.name == "systems"
    words = ["mlperf-submit", "submit", system_file.stem if is_named else str(system_file)]
    if (folder := os.path.relpath(workdir)) != f"work/{system_file.stem}":
        words += ["--workdir", str(workdir) if folder.startswith("..") else folder]
    return shlex.join([*words, *_FLAGS.get(mode, ())])
