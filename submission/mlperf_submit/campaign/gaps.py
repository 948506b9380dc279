"""What a real submission needs and only the user can give. A rehearsal goes on without it."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from mlperf_check import schemas
from mlperf_submit.config import System
from mlperf_submit.errors import BadInput
from mlperf_submit.probe.description import FROM_THE_ENGINE, Description

if TYPE_CHECKING:
    from mlperf_submit.campaign.inputs import Inputs


def undeclared_fields(system: System, description: Description) -> Iterator[BadInput]:
    if undeclared := [name for name in description.undeclared if name not in FROM_THE_ENGINE]:
        fix = _to_paste("system", "declared", undeclared)
        if system.engine.kind == "endpoint" and not system.engine.same_host:
            fix += "\nIf the servers run on this machine, engine.same_host: true detects most."
        message = f"These fields cannot be detected and are not declared: {', '.join(undeclared)}."
        yield system.document.error(("system", "declared"), message, fix)


def find_gaps(
    system: System, description: Description, benchmarks: Sequence["Inputs"]
) -> Iterator[BadInput]:
    error = system.document.error
    yield from undeclared_fields(system, description)
    if system.engine.kind == "endpoint" and not system.engine.started_with:
        message = "The READMEs need the command that started the servers."
        yield error(("engine",), message, "Give it in engine.started_with.")

    for inputs in benchmarks:
        name, keys = inputs.config.name, ("benchmarks", inputs.config.name)
        described = map(inputs.measurements, inputs.config.scenarios)
        if unknown := sorted(
            {f for m in described for f in schemas.blank_fields("measurements", m)}
        ):
            message = f"The model's files do not give {', '.join(unknown)}."
            yield error((*keys, "measurements"), message, _to_paste(name, "measurements", unknown))
        if inputs.is_quantized and not inputs.calibration:
            yield error(
                (*keys, "calibration"),
                f"{name} runs quantized, and has no finished calibration document.",
                "Describe the quantization in a Markdown file, and name it under calibration.",
            )


def as_one_error(gaps: Sequence[BadInput]) -> BadInput:
    """So that the user learns of them all at once."""
    if len(gaps) == 1:
        return gaps[0]
    listed = "\n\n".join(f"{gap}\n{gap.fix}" for gap in gaps)
    return BadInput(f"A submission needs more:\n\n{listed}\n", "Add those, or try --rehearse.")


def _to_paste(parent: str, key: str, fields: Sequence[str]) -> str:
    return f"Fill these in under {parent}:\n  {key}:" + "".join(f"\n    {f}:" for f in fields)
