"""Rules on the system description and the measurements file."""

import json
import re
from collections import Counter
from collections.abc import Iterator

from mlperf_check import schemas
from mlperf_check.logs.fields import Fields
from mlperf_check.rules.registry import Problem, result_rule, system_rule
from mlperf_check.subjects import Result, System

_SYSTEM = "Submission Rules 5.7"
_MEASUREMENTS = "Submission Rules 5.8"
_TRAINING = re.compile(r"(?<!no )\b(prun|distill|fine-?tun)", re.IGNORECASE)
_FILL_IN = 'Fill it in. Write a zero as "0".'


def _blanks(name: schemas.Name, file: Fields) -> Iterator[Problem]:
    if blank := [field for field in schemas.blank_fields(name, file.data) if field in file.data]:
        yield Problem(
            f"These fields are empty: {', '.join(blank)}.", file.path, file.line(blank[0])
        )


def _violations(name: schemas.Name, file: Fields) -> Iterator[Problem]:
    if missing := [field for field in schemas.fields(name) if field not in file.data]:
        yield Problem(
            f"These fields are missing: {', '.join(missing)}.", file.path, fix="Add them."
        )
    for field, wanted in schemas.malformed_fields(name, file.data).items():
        message = f"{field} is {json.dumps(file.get(field))} and must be {wanted}."
        yield Problem(message, file.path, file.line(field))


def _placeholders(file: Fields) -> Iterator[Problem]:
    if found := [field for field, value in file.data.items() if schemas.is_placeholder(value)]:
        listed = ", ".join(f"{field} ({file.get(field)})" for field in found)
        yield Problem(f"These are placeholders: {listed}.", file.path, file.line(found[0]))
    if file.text.count('":') > len(file.data):  # some key is nested or repeated
        keys = Counter(key for key, _ in json.loads(file.text, object_pairs_hook=list))
        if key := next((key for key, count in keys.items() if count > 1), None):
            message = f"{key} is given twice, and only the last counts."
            yield Problem(message, file.path, file.line(key), "Keep one.")


@system_rule("SYS001", _SYSTEM, _FILL_IN, official=True)
def system_filled(system: System) -> Iterator[Problem]:
    """The system description's 26 meaningful fields are not empty.

    MLCommons' checker takes the number 0 as empty. --skip-meaningful-fields-emptiness-check waives
    this.
    """
    yield from _blanks("system", system.description)


@system_rule("SYS002", _SYSTEM, "Correct it.", official=True)
def system_schema(system: System) -> Iterator[Problem]:
    """The system description has all 35 fields, with values of the right form."""
    yield from _violations("system", system.description)


@system_rule("SYS003", _SYSTEM, "Make the two agree.", official=True)
def system_matches_path(system: System) -> Iterator[Problem]:
    """The system description names the submitter and division of its folder."""
    file, folder = system.description, system.submitter.dir
    for field, wanted in (("submitter", folder.name), ("division", folder.division)):
        found = file.get(field)
        if found and isinstance(found, str) and found.lower() != wanted.lower():
            message = f"{field} is {found!r}, but the folder says {wanted!r}."
            yield Problem(message, file.path, file.line(field))


@system_rule("SYS005", _SYSTEM, "Give the real value.", severity="warning")
def system_meaningful(system: System) -> Iterator[Problem]:
    """The system description has no placeholder, such as TODO, and no field twice."""
    yield from _placeholders(system.description)


@system_rule(
    "SYS007", "Submission Rules 7.3.1", "Use a release, or the preview status.", severity="warning"
)
def released_software(system: System) -> Iterator[Problem]:
    """An available system does not run nightly or development builds."""
    file = system.description
    for field in ("framework", "other_software_stack"):
        found = re.search(r"nightly|\.dev\d+", str(file.get(field)), re.IGNORECASE)
        if found and str(file.get("status")).lower() == "available":
            message = (
                f"{field} names an unreleased build ({found[0]}), and the status is available."
            )
            yield Problem(message, file.path, file.line(field))
            return


@result_rule("SYS004", _MEASUREMENTS, _FILL_IN, official=True)
def measurements_filled(result: Result) -> Iterator[Problem]:
    """The five fields of the measurements file are not empty.

    --skip-meaningful-fields-emptiness-check waives this.
    """
    yield from _blanks("measurements", result.measurements)


@result_rule("SYS008", _MEASUREMENTS, "Correct it.", official=True)
def measurements_schema(result: Result) -> Iterator[Problem]:
    """The measurements file has its five fields."""
    yield from _violations("measurements", result.measurements)


@result_rule("SYS009", _MEASUREMENTS, "Give the real value.", severity="warning")
def measurements_meaningful(result: Result) -> Iterator[Problem]:
    """The measurements file has no placeholder, and no field twice."""
    yield from _placeholders(result.measurements)


@result_rule("SYS010", "Inference Rules 8.2", "Submit it in the open division.")
def no_retraining(result: Result) -> Iterator[Problem]:
    """Outside the open division, the model is not retrained or pruned."""
    file = result.measurements
    if result.is_open:
        return
    if re.match(r"\s*(y|yes|true|1)\b", str(file.get("retraining")), re.IGNORECASE):
        yield Problem("It declares retraining.", file.path, file.line("retraining"))
    elif _TRAINING.search(str(file.get("weight_transformations"))):
        message = "weight_transformations names pruning or training."
        yield Problem(message, file.path, file.line("weight_transformations"), severity="warning")
