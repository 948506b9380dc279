"""Where each file stands in a submission tree. Paths are relative to the root of the tree."""

from dataclasses import dataclass
from pathlib import PurePosixPath

DIVISIONS = ("closed", "network", "open")

DETAIL_LOG = "mlperf_log_detail.txt"
SUMMARY_LOG = "mlperf_log_summary.txt"
ACCURACY_LOG = "mlperf_log_accuracy.json"
ACCURACY_TXT = "accuracy.txt"
AUDIT_VERDICT = "verify_accuracy.txt"
USER_CONF = "user.conf"
MEASUREMENTS = "measurements.json"
README = "README.md"

REHEARSAL_MARK = "REHEARSAL"  # opens sw_notes in the system description of a rehearsal


@dataclass(frozen=True, order=True)
class SubmitterDir:
    division: str
    name: str

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath(self.division, self.name)

    @property
    def results(self) -> PurePosixPath:
        return self.path / "results"

    @property
    def src(self) -> PurePosixPath:
        return self.path / "src"

    @property
    def calibration(self) -> PurePosixPath:
        return self.path / "documentation/calibration.md"

    @property
    def rehearsal_notice(self) -> PurePosixPath:
        return self.path / "REHEARSAL.md"

    def system_json(self, system: str) -> PurePosixPath:
        return self.path / "systems" / f"{system}.json"


@dataclass(frozen=True, order=True)
class ResultDir:
    submitter: SubmitterDir
    system: str
    benchmark: str
    scenario: str

    @property
    def path(self) -> PurePosixPath:
        return self.submitter.results / self.system / self.benchmark / self.scenario

    @property
    def system_json(self) -> PurePosixPath:
        return self.submitter.system_json(self.system)

    @property
    def performance(self) -> PurePosixPath:
        return self.path / "performance/run_1"

    @property
    def accuracy(self) -> PurePosixPath:
        return self.path / "accuracy"

    def audit(self, test: str) -> PurePosixPath:
        return self.path / test

    def audit_performance(self, test: str) -> PurePosixPath:
        return self.audit(test) / "performance/run_1"

    def audit_accuracy(self, test: str) -> PurePosixPath:
        return self.audit(test) / "accuracy"
