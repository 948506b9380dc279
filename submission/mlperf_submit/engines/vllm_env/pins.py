"""Which vLLM is set up."""

from pathlib import Path

VERSION = "0.32.0"
LOCK = Path(__file__).with_name("vllm.lock")
