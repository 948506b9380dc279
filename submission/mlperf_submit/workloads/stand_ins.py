"""Model-written data for simulations. The stand-in server answers with half of each prompt."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from mlperf_submit.resources import bundled
from mlperf_submit.workloads.word_model import write_word_model

Row = dict[str, Any]


def articles() -> list[Row]:
    rows = json.loads((bundled("systems") / "data/demo_articles.json").read_bytes())
    return [{"input": row["input"], "output": row["output"]} for row in rows]


def write_rows(path: Path, rows: Iterable[Row], count: int) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(list(islice(cycle(rows), count))))
    return path


def write_tokenized(
    folder: Path, count: int, roles: Mapping[str, Sequence[Row]], text: str = "input"
) -> dict[str, Path]:
    """Writes the model for the words of the column `text`, and each role's rows with their ids."""
    encode = write_word_model(folder / "model", (row[text] for r in roles.values() for row in r))
    return {
        role: write_rows(
            folder / f"{role}.json", (row | {"tok_input": encode(row[text])} for row in rows), count
        )
        for role, rows in roles.items()
    }
