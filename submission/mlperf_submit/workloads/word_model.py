"""A stand-in model: the small files of a checkpoint, one token a word, and no weights."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path

from tokenizers import Tokenizer

START = "<start>"

_SPECIAL = ("<unknown>", START, "<end>")


def write_word_model(folder: Path, texts: Iterable[str]) -> Callable[[str], list[int]]:
    """Write the model for the words of `texts`, and return its way of encoding a prompt."""
    words = sorted({word for text in texts for word in text.split()} - set(_SPECIAL))
    vocabulary = {word: index for index, word in enumerate((*_SPECIAL, *words))}
    switches = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    files = {
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [
                {"id": vocabulary[word], "content": word, "special": True, **switches}
                for word in _SPECIAL
            ],
            "pre_tokenizer": {"type": "WhitespaceSplit"},
            "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<unknown>"},
        },
        "config.json": {"dtype": "float32", "eos_token_id": vocabulary["<end>"]},
        "tokenizer_config.json": {"eos_token": "<end>"},
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path = folder / name
        text = json.dumps(content)
        # A campaign in another shell may be reading it.
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return lambda text: list(tokenizer.encode(f"{START} {text}").ids)
