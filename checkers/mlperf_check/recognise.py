"""Which round a tree is for: the one with its layout whose seeds most of its results carry."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from mlperf_check import layout
from mlperf_check.errors import BadInput
from mlperf_check.files import Files
from mlperf_check.layout import SubmitterDir
from mlperf_check.rounds import Round, load_round, round_names
from mlperf_check.subjects import results_of

_VOTES_PER_SUBMITTER = 7
_HEAD_BYTES = 24 * 1024  # LoadGen logs its settings first
# The sample index seed, as LoadGen's log and the two files of the endpoints format give it.
_SEED = re.compile(rb'(?:sample_index_rng|dataloader_random)_seed(?:", "value)?"?: *(\d{1,20})')


def recognise(root: str, submitters: Sequence[SubmitterDir]) -> Round:
    seeds: Counter[int] = Counter()
    split = merged = 0
    for submitter in submitters:
        files = Files(root)
        folders = {*files.folders(submitter.path)}
        split += bool(folders & {"measurements", "compliance"}) and "src" not in folders
        merged += not folders & {"measurements", "compliance", "code"}
        seeds.update(islice(_seeds(files, submitter), _VOTES_PER_SUBMITTER))

    rounds = [load_round(name) for name in reversed(round_names())]
    fitting = [r for r in rounds if split == merged or (r.layout == "split") == (split > merged)]
    best = max(fitting, key=lambda r: seeds[r.seeds.sample_index_rng_seed])
    if seeds and not seeds[best.seeds.sample_index_rng_seed]:
        seed = seeds.most_common(1)[0][0]
        owner = next((r.name for r in rounds if r.seeds.sample_index_rng_seed == seed), None)
        raise BadInput(
            f"The logs have the seeds of {owner}, but the tree does not have its layout."
            if owner
            else f"The logs' sample_index_rng_seed, {seed}, belongs to no built-in round.",
            f"Name the round with --round: one of {', '.join(round_names())}, or a round file.",
        )
    return best


def _seeds(files: Files, submitter: SubmitterDir) -> Iterator[int]:
    systems = files.folders(submitter.results)
    for place in (p for system in systems for p in results_of(files, submitter, system)):
        log = f"{place.performance}/{layout.DETAIL_LOG}"
        for path in filter(files.has, (log, place.endpoints_summary, *place.endpoints_configs)):
            with suppress(BadInput), files.open(path) as file:
                # Without its zero bytes, UTF-16 reads as ASCII.
                if found := _SEED.search(file.read(_HEAD_BYTES).replace(b"\0", b"")):
                    yield int(found[1])
                    break
