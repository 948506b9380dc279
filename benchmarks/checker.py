"""Times `mlperf-submit check` beside MLCommons' checker, whole process, in interleaved runs.

    python -m benchmarks.checker CHECKOUT_OF_MLCOMMONS_INFERENCE FOLDER [--format json]

FOLDER holds v5.1.tar.xz and v6.0.tar.xz, each with a round's closed/ and open/.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.costs import OURS, Cost, measure, medians, show

ROUNDS = ("v5.1", "v6.0")
SCALE = 10


def checked(command: list[str], cwd: Path) -> Cost:
    cost = measure(command, cwd, check=False)
    summary = Path(command[-1])
    if not summary.exists() or len(summary.read_text().splitlines()) < 100:
        sys.exit(f"This did not write a summary: {' '.join(command)}")
    summary.unlink()
    return cost


def both_rounds(program: list[str], trees: Path, cwd: Path) -> Cost:
    costs = [
        checked(
            [*program, "--input", str(trees / r), "--version", r, "--csv", str(trees / "out.csv")],
            cwd,
        )
        for r in ROUNDS
    ]
    return Cost(sum(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))


def multiply(trees: Path, target: Path) -> None:
    """Each submitter gets copies of its systems, so that no submitter's share stays small."""
    shutil.copytree(trees, target, copy_function=os.link)
    for kind in ("results", "measurements", "compliance", "systems"):
        for path in list(target.glob(f"*/*/*/{kind}/*")):
            for copy in range(1, SCALE):
                if path.is_dir():
                    new = shutil.copytree(path, f"{path}-{copy}", copy_function=os.link)
                    for file in list(Path(new).glob(f"*/*/{path.name}*.json")):
                        file.rename(file.with_name(f"{path.name}-{copy}.json"))
                elif path.suffix == ".json":
                    os.link(path, path.with_name(f"{path.stem}-{copy}.json"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--format", choices=["text", "json"], default="text")
    options = parser.parse_args()
    tools = options.checkout / "tools/submission"
    ours = [*OURS, "check"]

    with TemporaryDirectory() as scratch:
        trees, larger = Path(scratch, "1"), Path(scratch, str(SCALE))
        for name in ROUNDS:
            (trees / name).mkdir(parents=True)
            # Not with tarfile: a child's peak memory starts from that of this process.
            subprocess.run(
                ["tar", "xf", options.folder / f"{name}.tar.xz", "-C", trees / name], check=True
            )
        multiply(trees, larger)
        jobs = {
            "official": ([sys.executable, "-m", "submission_checker.main"], trees),
            "ours": (ours, trees),
            "ours_tenfold": (ours, larger),
        }
        turns = [
            {name: both_rounds(*job, tools) for name, job in jobs.items()}
            for _ in range(1 + options.runs)
        ][1:]  # the first turn fills the caches

    figures = medians(turns)
    figures["speed_ratio"] = figures["official_seconds"] / figures["ours_seconds"]
    figures["memory_ratio"] = figures["ours_megabytes"] / figures["official_megabytes"]
    figures["tenfold_time_ratio"] = figures["ours_tenfold_seconds"] / figures["ours_seconds"]
    figures["tenfold_memory_ratio"] = figures["ours_tenfold_megabytes"] / figures["ours_megabytes"]
    show(figures, options.format)


if __name__ == "__main__":
    main()
