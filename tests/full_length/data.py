"""Generated samples whose summaries a server can get right by echoing the prompt."""

import json
import random
import string

from mlperf_submit.workloads.word_model import write_word_model


def generate(folder, count):
    """Write a model folder and a data file of `count` samples, and return their paths."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 6))) for _ in range(3000)]
    encode = write_word_model(folder / "tokenizer", [*words, *(f"{word}." for word in words)])
    rows = []
    for _ in range(count):
        # The server answers with half of these 220 words: about 610 characters, as the target is.
        sentences = [" ".join(rng.choices(words, k=11)) + "." for _ in range(20)]
        article, summary = " ".join(sentences), "\n".join(sentences[:4])
        rows.append({"input": article, "tok_input": encode(article), "output": summary})
    (folder / "generated.json").write_text(json.dumps(rows))
    return folder / "tokenizer", folder / "generated.json"
