"""The test server: `python -m tests.full_length.server TOKENIZER_FOLDER PORT`."""

import sys
from dataclasses import replace
from pathlib import Path

from mlperf_submit.engines.stand_in.__main__ import echoing, serve

if __name__ == "__main__":
    behaviour = replace(
        echoing(Path(sys.argv[1])),
        model="test-server",
        version="0.32.0+test-server",
        # 112 tokens at 5 ms, 64 at a time: at most 114 samples a second.
        max_num_seqs=64,
        token_seconds=0.005,
        stream_interval=16,
    )
    serve(behaviour, "127.0.0.1", int(sys.argv[2]))
