"""`weighpoint report` on a long run, beside reading the same lines with Python's `json`.

The files are those of a real job of two stages, whose lines are repeated with rising steps.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from tests.benchmarks import report

FILES = ("metrics.jsonl", "statistics.jsonl")
JOB = ["model={layers: 2, width: 16, heads: 2, context: 16}", "steps=200", "eval_every=100"]


def lengthen(path: Path, steps: int) -> None:
    tails = [line.partition(",")[2] for line in path.read_text().splitlines()]
    with path.open("w") as file:
        file.writelines(f'{{"step": {i + 1},{tails[i % len(tails)]}\n' for i in range(steps))


def time_python(paths: list[Path]) -> float:
    start = time.perf_counter()
    for path in paths:
        with path.open() as file:
            for line in file:
                json.loads(line)
    return time.perf_counter() - start


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="./run bench long_report", description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        subprocess.run(["weighpoint", "train", f"out={out}", *JOB], check=True, capture_output=True)
        paths = [out / name for name in FILES]
        for path in paths:
            lengthen(path, options.steps)
        os.sync()
        start = time.perf_counter()
        subprocess.run(["weighpoint", "report", out], check=True, capture_output=True)
        ours = report.Figure("report", time.perf_counter() - start, "s")
        peer = report.Figure("json.loads alone", time_python(paths), "s")
        report.compare(f"{options.steps:,} steps", ours, peer)
        read, page = (
            sum(path.stat().st_size for path in paths),
            (out / "report.html").stat().st_size,
        )
        report.note(f"{read / 1e6:.0f} MB of lines make a page of {page / 1e3:.0f} kB")
