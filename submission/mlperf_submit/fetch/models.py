"""Gets a benchmark's weights, speculative heads and tokenizer."""

from dataclasses import replace
from pathlib import Path

from mlperf_submit.campaign import weights
from mlperf_submit.campaign.inputs import open_model, workload_of
from mlperf_submit.campaign.pins import with_heads
from mlperf_submit.checklist import Checklist
from mlperf_submit.checkpoint import find_tokenizer
from mlperf_submit.config import BenchmarkConfig, System
from mlperf_submit.config.lock import lock_path, read_lock_file
from mlperf_submit.engines import engine_kind
from mlperf_submit.fetch.base import Item, draft_of, drafting, is_taken
from mlperf_submit.fetch.mlcommons import Service
from mlperf_submit.progress import Meter, Progress


def items(system: System, config: BenchmarkConfig, service: Service, *, update: bool) -> list[Item]:
    workload, folder, found = workload_of(system, config), config.model.folder, []
    is_coming = False
    # Under any other name, a missing folder is meant for a checkpoint of the user's own.
    is_reference = system.engine.starts_servers and (
        Path(config.model.id).name == Path(workload.model).name
    )
    if folder and is_taken(folder):
        found.append(Item.here(folder.name, folder))
    elif folder and workload.checkpoint and is_reference:
        found.append(_from_mlcommons(service, workload.checkpoint, folder))
        model = replace(config.model, tokenizer=config.model.tokenizer or workload.tokenizer)
        config, is_coming = replace(config, model=model), True
    parts = _parts(system, config, is_coming=is_coming)
    if update:
        for part in parts:
            part.repository.forget_fetched()
        parts = _parts(system, config, is_coming=is_coming)
    return found + [_from_the_hub(part) for part in parts]


def _parts(system: System, config: BenchmarkConfig, *, is_coming: bool) -> list[weights.Part]:
    """What a campaign would take from the hub. A model that `is_coming` cannot be opened yet."""
    if engine_kind(system).has_a_lock:
        pins = read_lock_file(lock_path(system.document.path)).benchmarks.get(config.name)
        if pins and pins.commit:
            config = replace(config, model=replace(config.model, revision=pins.commit))
    if system.engine.starts_servers:
        config = with_heads(system, config, Checklist())  # the rules are for `doctor`
    if is_coming:
        find_tokenizer(config.model)
        return weights.parts_of(system, config, config.model)
    return weights.parts_of(system, config, open_model(system, config).model)


def _from_the_hub(part: weights.Part) -> Item:
    repository = part.repository
    files = repository.files()
    missing = part.missing(files)
    size = sum(file.size for file in missing)
    name = repository.name if part.has_weights else f"{repository.name} (no weights)"

    def get(progress: Progress) -> None:
        with progress.step(f"{'Downloading' if missing else 'Verifying'} {name}") as step:
            repository.download(part.wanted(files), Meter(step, size))
        repository.note_fetched(files)

    return Item(name, repository.snapshot, size, get, is_here=not missing)


def _from_mlcommons(service: Service, download: str, folder: Path) -> Item:
    files = {draft_of(folder) / file.name: file for file in service.listing(download)}
    size = service.bytes_left(files)

    def get(progress: Progress) -> None:
        with drafting(folder), progress.step(f"Downloading {download}") as step:
            service.download(files, Meter(step, size))

    return Item(download, folder, size, get)
