"""Results that the rules allow to be copied from others, and not measured."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from mlperf_check.engine import submitters
from mlperf_check.files import Files
from mlperf_check.layout import ResultDir
from mlperf_check.rounds import Round
from mlperf_check.subjects import Place, Submitter, System, results_of
from mlperf_submit.packaging.stage import Change

# Each from the first of these that an edge system has.
_SOURCES = {"Offline": ("MultiStream", "SingleStream"), "MultiStream": ("SingleStream",)}


def infer_results(root: Path, round_: Round) -> Iterator[Change]:
    """Scenarios come first, so that the lower accuracy tier gets them too."""
    for find in (_scenarios, _tiers):
        for source, target in [pair for places in _systems(root, round_) for pair in find(places)]:
            for folder in ("path", "config"):
                _copy(root / getattr(source, folder), root / getattr(target, folder))
            _copy((root / source.audit("x")).parent, (root / target.audit("x")).parent)
            if source.submitter.split:  # where each benchmark needs a code folder of its name
                code = root / source.submitter.src
                _copy(code / source.benchmark, code / target.benchmark)
            yield Change(target.path, f"inferred from {source.benchmark}/{source.scenario}")


def _copy(source: Path, target: Path) -> None:
    if source.is_dir() and not target.exists():
        shutil.copytree(source, target)


def _systems(root: Path, round_: Round) -> Iterator[list[Place]]:
    files = Files(str(root))
    for found in submitters(files, None):
        folder = replace(found, split=round_.layout == "split")
        for name in files.folders(folder.results):
            system = System(Submitter(files, folder, round_), name)
            yield [Place(system, place) for place in results_of(files, folder, name)]


def _tiers(places: list[Place]) -> Iterator[tuple[ResultDir, ResultDir]]:
    present = {place.dir.benchmark for place in places}
    for place in places:
        lower = place.dir.benchmark.removesuffix(".9")
        offered = place.round.benchmarks.get(lower)
        if offered and lower not in present and place.system.type in offered.scenarios:
            yield place.dir, replace(place.dir, benchmark=lower)


def _scenarios(places: list[Place]) -> Iterator[tuple[ResultDir, ResultDir]]:
    for folder in dict.fromkeys(place.dir.benchmark for place in places):
        own = {p.scenario_of(p.dir.scenario): p for p in places if p.dir.benchmark == folder}
        any_one = next(iter(own.values()))
        name = any_one.benchmark_name()
        kind = any_one.system.type
        if not name or not kind or kind == "datacenter":
            continue
        missing = any_one.round.benchmarks[name].missing_scenarios(kind, set(map(str, own)))
        for scenario in missing:
            usable = (p for s in _SOURCES.get(scenario, ()) for k, p in own.items() if k == s)
            if source := next(usable, None):
                yield source.dir, replace(source.dir, scenario=scenario)
