"""A result's power measurement."""

import hashlib
from dataclasses import dataclass
from typing import Any

from mlperf_check import layout
from mlperf_check.errors import BadInput
from mlperf_check.figures import MULTISTREAM_SAMPLES, positive
from mlperf_check.findings import Figure
from mlperf_check.logs import is_number
from mlperf_check.logs.detail import DetailLog
from mlperf_check.logs.fields import read_yaml
from mlperf_check.logs.power import PtdLog, Session, mean_watts, parse_session, seconds
from mlperf_check.once import once
from mlperf_check.subjects import Result, detail_in

SESSION_FILES = ("client.json", "client.log", "ptd_logs.txt", "server.json", "server.log")
RUN_FILES = (layout.DETAIL_LOG, layout.SUMMARY_LOG, layout.POWER_SAMPLES)


@dataclass(frozen=True)
class Phase:
    """LoadGen's window in the ranging or the testing run, and the mean power within it."""

    log: str
    begin: float
    end: float
    watts: float


@dataclass
class PowerRun:
    result: Result

    def path(self, name: str) -> str:
        return f"{self.result.dir.power}/{name}"

    @once
    def client(self) -> Session:
        return self._session("client.json")

    @once
    def server(self) -> Session:
        return self._session("server.json")

    @once
    def testing(self) -> Phase:
        return self._phase(self.result.dir.performance, self.result.scored.log)

    @once
    def ranging(self) -> Phase:
        folder = self.result.dir.ranging
        return self._phase(folder, detail_in(self.result.files, folder))

    @once
    def ptd_log(self) -> PtdLog:
        return PtdLog(self.result.files.utf8(self.path("ptd_logs.txt")).decode("latin-1"))

    @once
    def altered(self) -> list[str]:
        """The logs whose SHA-1 is not the one that the client or the server recorded."""
        names = [f"{run}/{name}" for run in ("ranging", "run_1") for name in RUN_FILES]
        names += [f"power/{name}" for name in SESSION_FILES if not name.endswith(".json")]
        paths = {name: f"{self.result.dir.path}/performance/{name}" for name in names}
        recorded = (self.client.results, self.server.results)
        return [
            path
            for name, path in paths.items()
            if {sums[name] for sums in recorded if name in sums} != {self._sha1(path)}
        ]

    def figure(self) -> Figure:
        run, phase = self.result.scored, self.testing
        if self.result.scenario not in ("SingleStream", "MultiStream"):
            return Figure("Power", phase.watts, "Watts")
        samples = MULTISTREAM_SAMPLES if run.is_inferred else 1
        joules = phase.watts * round(phase.end - phase.begin, 6) * samples
        queries = max(1, positive(run.log, "result_query_count"))
        return Figure("Energy", joules * 1000 / queries, "millijoules")

    def design_watts(self) -> object:
        """The nameplate capacity, from v6.1 on. None if the submitter gives none."""
        system, files = self.result.system, self.result.files
        if "system_power_capacity" in system.description.data:
            return system.description.get("system_power_capacity")
        path = system.submitter.dir.nameplate(system.id)
        if not files.has(path):
            return None
        return _capacity(read_yaml(files, path, {"type": ["object", "array"]}).data, path)

    def _sha1(self, path: str) -> str:
        digest = hashlib.sha1(usedforsecurity=False)
        if self.result.files.require(path):
            with self.result.files.open(path) as file:
                while block := file.read(2**18):
                    digest.update(block)
        return digest.hexdigest()

    def _session(self, name: str) -> Session:
        return parse_session(self.result.files.json(self.path(name))[0], self.path(name))

    def _phase(self, folder: str, log: DetailLog) -> Phase:
        begin = seconds(log["power_begin"])
        end = seconds(log["power_end"])
        if begin is None or end is None:
            message = "power_begin or power_end is not a time."
            line = log.line("power_begin")
            raise BadInput(message, "Use the log as LoadGen wrote it.", log.path, line)
        path = f"{folder}/{layout.POWER_SAMPLES}"
        watts = mean_watts(self.result.files.utf8(path).decode("latin-1"), path, begin, end)
        if watts is None:
            raise NoSamples(
                f"No sample lies between {log['power_begin']} and {log['power_end']}.",
                "Check that the clocks of both machines agree, and measure again.",
                path,
            )
        return Phase(str(log.path), begin, end, watts)


class NoSamples(BadInput):
    pass


def _capacity(node: Any, path: str) -> float:
    """Each part of a system counts its largest supplies, as many as it needs to run."""
    if isinstance(node, list):
        return sum(_capacity(item, path) for item in node)
    if not isinstance(node, dict):
        return 0
    keys = {key.lower(): value for key, value in node.items()}
    if not {"psus", "min psus needed"} <= keys.keys():
        return _capacity(list(node.values()), path)
    supplies, needed = keys["psus"], keys["min psus needed"]
    if isinstance(supplies, list) and all(isinstance(s, dict) for s in supplies):
        watts = [supply.get("PowerCapacityWatts", 0) for supply in supplies]
        if type(needed) is int and all(map(is_number, watts)):
            total: float = sum(sorted(watts, reverse=True)[:needed])
            return total
    fix = "List PSUs with a number for PowerCapacityWatts, and a count for Min PSUs Needed."
    raise BadInput("A list of power supplies is not in the right form.", fix, path)
