"""What the stand-in makes of the stand-in data's beams, clips and products."""

import json
import wave
from collections.abc import Callable, Sequence
from typing import IO, Any

_WRONG = -20.0
_FIRST_WORD = 3  # the ids below it are special


def likeliest(
    answer: Callable[[Sequence[int]], list[int]], text: Sequence[int], count: int
) -> dict[int, float]:
    """The next token of its answer is all but certain. A prompt ends in the token it began with."""
    ends_at = text.index(text[0], 1) if text[0] in text[1:] else len(text) - 1
    whole = answer(text[: ends_at + 1])
    made = len(text) - ends_at - 1
    others = {token: _WRONG - token for token in range(_FIRST_WORD, _FIRST_WORD + count - 1)}
    return others | {whole[min(made, len(whole) - 1)]: -0.01}


def hear(clip: IO[bytes]) -> str:
    with wave.open(clip, "rb") as audio:
        return audio.readframes(audio.getnframes()).decode("utf-16-le", errors="ignore")[:1000]


def classify(messages: list[dict[str, Any]]) -> str:
    categories = json.loads(messages[-1]["content"][0]["text"].rpartition("\n")[2])
    return json.dumps({"category": categories[0], "brand": "none", "is_secondhand": False})
