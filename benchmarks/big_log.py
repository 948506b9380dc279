"""An accuracy log of any size, as LoadGen writes it."""

import random
from pathlib import Path

TOKENS = 1024


def write_big_log(path: Path, size: int) -> None:
    tokens = random.Random(0).choices(range(3, 32000), k=TOKENS * 64)
    digits = b"".join(token.to_bytes(4, "little") for token in tokens).hex().upper()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        for index in range(size // (8 * TOKENS + 90)):
            data = digits[(start := index * 61 % (63 * TOKENS) * 8) : start + 8 * TOKENS]
            file.write(
                f'{"," if index else "["}\n{{ "seq_id" : {index}, "qsl_idx" : {index}, "data" : '
                f'"{data}", "token_data" : "{data[:8]}", "token_count" : {TOKENS} }}'
            )
        file.write("\n]\n")
