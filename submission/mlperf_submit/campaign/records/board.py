"""Where a campaign stands, kept in the store for `status` in another shell."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec
import psutil

from mlperf_submit.campaign.planning.rate_search import Trial
from mlperf_submit.errors import Error
from mlperf_submit.files import read_record, write_record
from mlperf_submit.progress import Progress

State = Literal["done", "imported", "failed", "stale", "not run yet", "running"]
Process = tuple[str, int, float]  # its host, id and start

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
    process: Process | None = None


def read_board(workdir: Path) -> Board:
    board = read_record(workdir / _FILE, Board) or Board()
    if board.state == "running" and board.process and has_died(board.process):
        board.state = "killed"
    return board


def this_process() -> Process:
    me = psutil.Process()
    return socket.gethostname(), me.pid, me.create_time()


def has_died(process: Process) -> bool:
    """That cannot be seen of one on another host."""
    host, pid, started = process
    if host != socket.gethostname():
        return False
    try:
        found = psutil.Process(pid)
        return abs(found.create_time() - started) >= 2 or found.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def posted(workdir: Path, progress: Progress) -> Iterator[Board]:
    """A board that is saved each second, and once more with how the block ended."""
    ended = threading.Event()
    board = Board("running", runs=read_board(workdir).runs, process=this_process())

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
        board.state = "stopped" if ending else "finished"
        board.now = ending or board.outcome
        save()
