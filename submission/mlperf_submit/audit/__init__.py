"""Audit tests. Their LoadGen settings are in the round; each verdict is one module here."""

from mlperf_submit.audit import test06
from mlperf_submit.audit.verdict import Verdict

__all__ = ["AUDITS", "Verdict"]

AUDITS = {"TEST06": test06.verify}
