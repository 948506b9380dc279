"""llama3.1-8b: summaries of CNN/DailyMail articles."""

import json
import re
from array import array
from itertools import cycle, islice
from pathlib import Path
from typing import Annotated

import msgspec

from mlperf_submit.config import read_utf8
from mlperf_submit.errors import BadInput
from mlperf_submit.resources import bundled
from mlperf_submit.workloads.base import Sample, Workload
from mlperf_submit.workloads.word_model import write_word_model

_MAX_MIB = 2048
_FIX = "It must be like cnn_eval.json: a JSON array of objects with input, tok_input and output."

_TokenId = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class _Row(msgspec.Struct):
    input: str
    tok_input: Annotated[list[_TokenId], msgspec.Meta(min_length=1)]
    output: str


def read_samples(path: Path) -> list[Sample]:
    """`tok_input` is sent as it is: `input` lacks the instruction."""
    content = read_utf8(path, _MAX_MIB)
    try:
        rows = msgspec.json.decode(content, type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        at = re.search(r"byte (\d+)", str(error))
        line = content.count(b"\n", 0, int(at[1])) + 1 if at else None
        raise BadInput(f"This is not the data set: {error}.", _FIX, path, line) from error
    if not rows:
        raise BadInput("It has no samples.", _FIX, path)
    samples = []
    for number, raw in enumerate(rows, start=1):
        try:
            row = msgspec.json.decode(raw, type=_Row)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            line = content.count(b"\n", 0, content.index(bytes(raw))) + 1
            raise BadInput(f"Sample {number} is wrong: {error}.", _FIX, path, line) from error
        samples.append(Sample(array("i", row.tok_input), row.input[:200], row.output))
    return samples


def write_stand_in(folder: Path, count: int) -> tuple[Path, Path]:
    """The demo's articles, over and over, with a model that knows only their words."""
    articles = json.loads((bundled("systems") / "data/demo_articles.json").read_bytes())
    encode = write_word_model(folder / "model", (row["input"] for row in articles))
    rows = [row | {"instruction": {}, "tok_input": encode(row["input"])} for row in articles]
    (folder / "data.json").write_text(json.dumps(list(islice(cycle(rows), count))))
    return folder / "model", folder / "data.json"


WORKLOAD = Workload(
    data_checksum="md5:c41c613c17794d117899fdcdeeadbe3c",
    download_id="llama3-1-8b-cnn-eval",
    max_new_tokens=128,
    sampling={
        "min_tokens": 1,
        "temperature": 0,
        "top_p": 1,
        "top_k": 1,
        "seed": 42,
        # Left out, this would come from the checkpoint's generation_config.json.
        "repetition_penalty": 1,
    },
    metric="rouge",
    read_samples=read_samples,
    write_stand_in=write_stand_in,
)
