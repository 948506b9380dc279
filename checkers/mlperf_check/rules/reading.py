"""Files that cannot be used. Any rule can come upon one, and it is reported once."""

from collections.abc import Iterator

from mlperf_check.errors import BadInput, Empty, Missing
from mlperf_check.power import NoSamples
from mlperf_check.rules.registry import Problem, Rule, declare, submitter_rule
from mlperf_check.subjects import Submitter, WrongScenario

_LAYOUT = "Submission Rules 5.6.3"

_RULES: dict[type[BadInput], Rule] = {
    kind: declare(Rule(code, section, fix, explanation, official=True))
    for kind, code, section, fix, explanation in (
        (Missing, "FILE001", _LAYOUT, "Add it.", "Every required file is there."),
        (Empty, "FILE002", _LAYOUT, "Replace it with the real file.", "No required file is empty."),
        (
            BadInput,
            "FILE003",
            _LAYOUT,
            "Use the file as its tool wrote it.",
            "Every file can be read.\n\nIt is not cut off, binary, a Git LFS pointer, in a merge "
            "conflict or over the size limit, and it has the values that the rules need.",
        ),
        (
            WrongScenario,
            "PERF007",
            "Inference Rules 3",
            "Put this scenario's own run here.",
            "A run is of its folder's scenario.\n\nInteractive is logged as Server. An edge system "
            "may infer Offline from either stream scenario, and MultiStream from SingleStream.",
        ),
        (
            NoSamples,
            "POW009",
            "Power Measurement",
            "Check that the clocks of both machines agree, and measure again.",
            "spl.txt has samples from within LoadGen's window.",
        ),
    )
}


def rule_for(error: BadInput) -> Rule:
    return _RULES[type(error)]


@submitter_rule(
    "FILE004",
    _LAYOUT,
    "Save it as UTF-8 without a byte order mark.",
    severity="warning",
    official=True,
)
def plain_utf8(submitter: Submitter) -> Iterator[Problem]:
    """Files that tools parse are in plain UTF-8.

    Other encodings are read correctly here. MLCommons' checker crashes on them or misreads them.
    """
    for path, oddity in submitter.files.oddities.items():
        yield Problem(f"This file {oddity}, which the official tools trip on.", path)
