"""The valid results in the columns of MLCommons' summary.csv."""

import csv
import io
import os
import re

from mlperf_check.findings import Report
from mlperf_check.verdict import COLUMNS

_FORMULA = re.compile(r"[=@\t\r]|[-+](?![\d.]*$)")


def as_csv(report: Report, base: str) -> str:
    """`base` is the tree's path as the user gave it, with which Location begins."""
    text = io.StringIO()
    text.write(",".join(COLUMNS) + "\n")
    writer = csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n")
    for result in report.results:
        for row in result.summary:
            cells = row | {"Location": os.path.join(base, str(row["Location"]))}  # noqa: PTH118
            writer.writerow(_as_text(str(cells[column])) for column in COLUMNS)
    return text.getvalue()


def _as_text(cell: str) -> str:
    """A spreadsheet would run a submitter's text as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell
