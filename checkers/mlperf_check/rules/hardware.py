"""Whether a system description can be true, and fits its results."""

import re
from collections.abc import Iterator

from mlperf_check.logs.fields import Fields
from mlperf_check.rounds.types import plain_score
from mlperf_check.rules.performance import usable_log
from mlperf_check.rules.registry import Problem, loadgen_rule, system_rule
from mlperf_check.subjects import Result, System

# Memory type, and the sizes in GB that each model has been sold or reported with.
_ACCELERATORS = {
    "A100": ("HBM", (40, 80)),
    "H100": ("HBM", (80, 94, 96)),
    "H200": ("HBM", (141, 144)),
    "GH200": ("HBM", (96, 141, 144)),
    "B200": ("HBM", (180, 186, 192)),
    "GB200": ("HBM", (186, 189, 192)),
    "B300": ("HBM", (270, 288)),
    "GB300": ("HBM", (279, 288)),
    "L4": ("GDDR", (24,)),
    "L40": ("GDDR", (48,)),
    "L40S": ("GDDR", (48,)),
    "MI300X": ("HBM", (192,)),
    "MI325X": ("HBM", (256,)),
    "MI350X": ("HBM", (288,)),
    "MI355X": ("HBM", (288,)),
}
_NOTHING = re.compile(r"\s*(n/?a|none|-*)\s*", re.IGNORECASE)
_SIZE = re.compile(r"(?<![\d.])(\d{1,6}(?:\.\d{1,6})?) ?(GB|GiB|MiB)\b", re.IGNORECASE)
_SPEED = re.compile(r"(?<![\d.])(\d{1,6}(?:\.\d{1,6})?) ?G(b|B|ig)?")


def _gigabytes(text: object) -> float | None:
    found = _SIZE.search(str(text))
    return float(found[1]) / (1024 if found[2].lower() == "mib" else 1) if found else None


def _count(file: Fields, field: str) -> int | None:
    found = re.fullmatch(r" *([0-9]{1,9})(\.0)? *", str(file.get(field)))
    return int(found[1]) if found else None


def _contradictions(file: Fields) -> Iterator[tuple[str, str]]:
    name = str(file.get("accelerator_model_name") or "")
    count = _count(file, "accelerators_per_node")
    if count is not None and name and bool(count) == bool(_NOTHING.fullmatch(name)):
        yield "accelerators_per_node", f"There are {count} accelerators, and their model is {name}."
    models = _ACCELERATORS.keys() & re.split(r"[^A-Z0-9]+", name.upper())
    if len(models) != 1:  # unknown here, or a mixed system
        return
    model = models.pop()
    memory, sizes = _ACCELERATORS[model]
    stated = str(file.get("accelerator_memory_configuration"))
    if (kinds := re.findall("HBM|GDDR|LPDDR", stated.upper())) and memory not in kinds:
        yield "accelerator_memory_configuration", f"The {model} has {memory} memory, not {stated}."
    size = _gigabytes(file.get("accelerator_memory_capacity"))
    named = _gigabytes(name)
    known = (named,) if named else sizes
    # A driver reports a little under the marketed size.
    if size and not any(0.92 <= size / whole <= 1.03 for whole in known):
        listed = " or ".join(f"{whole:g}" for whole in known)
        yield "accelerator_memory_capacity", f"The {name} has {listed} GB, not {size:g}."


@system_rule("SYS006", "Submission Rules 5.7", "Give what the device reports.", severity="warning")
def consistent(system: System) -> Iterator[Problem]:
    """The accelerator's count, model, memory type and memory size do not contradict each other."""
    file = system.description
    for field, message in _contradictions(file):
        yield Problem(message, file.path, file.line(field))


@system_rule(
    "SYS011", "Inference Rules 4.1.1", "Describe it in host_networking.", severity="warning"
)
def networking_described(system: System) -> Iterator[Problem]:
    """A closed datacenter system describes its networking, there or in a bandwidth document."""
    file, submitter = system.description, system.submitter
    documents = submitter.files.names(submitter.dir.documentation)
    if system.type in ("edge", None) or submitter.dir.division == "open":
        return
    stated = file.get("host_networking")
    if (
        stated
        and _NOTHING.fullmatch(str(stated))
        and not any("bandwidth" in n.lower() for n in documents)
    ):
        message = f"host_networking is {stated}, and there is no bandwidth document."
        yield Problem(message, file.path, file.line("host_networking"))


@loadgen_rule(
    "SYS012", "Inference Rules, Appendix B", "Describe every network card.", severity="warning"
)
def enough_bandwidth(result: Result) -> Iterator[Problem]:
    """A closed datacenter system's network could carry its samples at the scored rate.

    Both sides are given every benefit: one byte a value, and every card as fast as the fastest.
    """
    file = result.system.description
    log = usable_log(result.scored)
    if (
        result.is_open
        or result.system.type != "datacenter"
        or not log
        or not result.benchmark.sample_bytes
    ):
        return
    stated = f"{file.get('host_networking')}; {file.get('host_network_card_count')}"
    speeds = [float(value) * (8 if unit == "B" else 1) for value, unit in _SPEED.findall(stated)]
    if speeds and result.scored.logged in ("Offline", "Server"):
        cards = sum(map(int, re.findall(r"\b(\d{1,3}) ?x", stated)))
        cards = max(1, cards, _count(file, "host_network_card_count") or 0)
        most = max(speeds) * cards * (_count(file, "number_of_nodes") or 1)
        rate = log.number(plain_score(result.scored.logged).key)
        if (needed := rate * result.benchmark.sample_bytes * 8 / 1e9) > most:
            message = f"{result.name} needs {needed:.3g} Gb/s, and this gives at most {most:g}."
            yield Problem(message, file.path, file.line("host_networking"))
