"""Where a campaign stands, kept in the store for `status` in another shell."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec
import psutil

from mlperf_submit.campaign.rate_search import Trial
from mlperf_submit.errors import Error
from mlperf_submit.files import read_record, write_record
from mlperf_submit.progress import Progress

State = Literal["done", "imported", "failed", "stale", "not run yet", "running"]

_FILE = "store/status.json"


class Row(msgspec.Struct, frozen=True):
    benchmark: str
    scenario: str
    kind: str
    state: State
    seconds: float | None = None  # an estimate, for a run that is still to be made
    note: str = ""  # why it is stale or failed, or what it scored
    trials: list[Trial] = []  # of the search for its rate


class Board(msgspec.Struct):
    state: Literal["not started", "running", "killed", "stopped", "finished"] = "not started"
    now: str = ""  # what it is doing, or how it ended
    outcome: str = ""  # how it ends, if nothing stops it
    runs: list[Row] = []
    process: tuple[str, int, float] | None = None  # its host, id and start


def read_board(workdir: Path) -> Board:
    board = read_record(workdir / _FILE, Board) or Board()
    if board.state == "running" and board.process and board.process[0] == socket.gethostname():
        board.state = "running" if _lives(*board.process[1:]) else "killed"
    return board


def _lives(pid: int, started: float) -> bool:
    try:
        process = psutil.Process(pid)
        return abs(process.create_time() - started) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def posted(workdir: Path, progress: Progress) -> Iterator[Board]:
    """A board that is saved each second, and once more with how the block ended."""
    me, ended = psutil.Process(), threading.Event()
    process = socket.gethostname(), me.pid, me.create_time()
    board = Board("running", runs=read_board(workdir).runs, process=process)

    def save() -> None:
        with suppress(OSError):  # a full disk is for the run to report
            write_record(workdir / _FILE, board, durable=False)

    def keep_saving() -> None:
        while not ended.wait(1):
            board.now = progress.now
            save()

    save()
    saver = threading.Thread(target=keep_saving, daemon=True)
    saver.start()
    ending = ""
    try:
        yield board
    except BaseException as error:
        ending = (
            str(error).partition("\n")[0] if isinstance(error, Error | OSError) else "Interrupted."
        )
        raise
    finally:
        ended.set()
        saver.join()
        board.state, board.now = "stopped" if ending else "finished", ending or board.outcome
        save()
