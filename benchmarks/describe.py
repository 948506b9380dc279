"""Times `describe`, whole process, beside a peer's command if one is given after --."""

import argparse
from pathlib import Path

from benchmarks.costs import OURS, measure, medians, show


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--system", default="demo")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--format", choices=["text", "json"], default="text")
    parser.add_argument("peer", nargs="*")
    options = parser.parse_args()
    jobs = {"ours": [*OURS, "describe", options.system], "peer": options.peer}
    turns = [
        {name: measure(command, Path.cwd()) for name, command in jobs.items() if command}
        for _ in range(1 + options.runs)
    ][1:]  # the first turn fills the caches
    figures = medians(turns)
    if options.peer:
        figures["speed_ratio"] = figures["peer_seconds"] / figures["ours_seconds"]
    show(figures, options.format)


if __name__ == "__main__":
    main()
