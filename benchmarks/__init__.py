"""Each module times a job beside its peer, in one run: `python -m benchmarks.NAME --help`."""
