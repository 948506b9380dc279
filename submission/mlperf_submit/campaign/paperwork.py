"""What a real submission needs and only the user can give. A rehearsal goes on without it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from mlperf_check import schemas
from mlperf_submit.config import BenchmarkConfig, System, read_text
from mlperf_submit.errors import BadInput
from mlperf_submit.probe.description import FROM_THE_ENGINE, Description

_MAX_CALIBRATION_MIB = 10


@dataclass(frozen=True)
class Paperwork:
    """What a benchmark's part of the tree says, apart from its runs."""

    config: BenchmarkConfig
    measurements: Mapping[str, Mapping[str, str]]  # by scenario
    is_quantized: bool
    has_imports: bool

    @property
    def calibration(self) -> str | None:
        """None until there is a finished document."""
        path = self.config.calibration
        text = read_text(path, _MAX_CALIBRATION_MIB).strip() if path and path.exists() else ""
        return text if text and not re.search(r"\b(TODO|TBD|FIXME)\b", text) else None


def undeclared_fields(system: System, description: Description) -> Iterator[BadInput]:
    engine = system.engine
    to_come = () if engine.kind == "imported" else FROM_THE_ENGINE
    if undeclared := [name for name in description.undeclared if name not in to_come]:
        fix = _to_paste("system", "declared", undeclared)
        if not engine.starts_servers and not engine.same_host:
            fix += "\nIf the servers run on this machine, engine.same_host: true detects most."
        message = f"These fields cannot be detected and are not declared: {', '.join(undeclared)}."
        yield system.document.error(("system", "declared"), message, fix)


def missing_command(system: System) -> Iterator[BadInput]:
    if not system.engine.starts_servers and not system.engine.started_with:
        message = "The READMEs need the command that started the servers."
        yield system.document.error(("engine",), message, "Give it in engine.started_with.")


def missing_documents(system: System, papers: Paperwork) -> Iterator[BadInput]:
    config, error = papers.config, system.document.error
    name, keys = config.name, ("benchmarks", config.name)
    described = papers.measurements.values()
    if unknown := sorted(
        {f for m in described for f in schemas.blank_fields("measurements", dict(m))}
    ):
        message = f"The model's files do not give {', '.join(unknown)}."
        yield error((*keys, "measurements"), message, _to_paste(name, "measurements", unknown))
    if config.calibration and config.calibration.exists() and not papers.calibration:
        message = f"{config.calibration} is empty, or still has a TODO, TBD or FIXME."
        yield error((*keys, "calibration"), message, "Finish it.")
    elif (papers.is_quantized or config.calibration) and not papers.calibration:
        why = f"{config.calibration} is not there" if config.calibration else "it runs quantized"
        yield error(
            (*keys, "calibration"),
            f"{name} needs a calibration document: {why}.",
            "Describe the quantization in a Markdown file, and name it under calibration.",
        )
    if papers.has_imports and not (config.source and config.source.is_dir()):
        message = f"The tree needs the code of the harness that made {name}'s imported runs."
        yield error((*keys, "source"), message, "Name its folder under source.")


def _to_paste(parent: str, key: str, fields: Sequence[str]) -> str:
    return f"Fill these in under {parent}:\n  {key}:" + "".join(f"\n    {f}:" for f in fields)
