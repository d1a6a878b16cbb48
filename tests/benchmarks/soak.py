"""An hour of training, and whether memory, descriptors, threads or the disk grow in it.

A small `async` job of four stages takes as many steps as it can, with frequent commits and
evaluations, since whatever leaks does so by the step or by the commit. It prints the highest sample
of each quarter. The run's curves, which have a line a step, count apart.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.benchmarks import footprint, report, training

SAMPLES = 400
JOB = [
    "out=run",
    "data.text=text.txt",
    "model={layers: 4, width: 64, heads: 2, context: 32}",
    "pipeline={stages: 4, schedule: async}",
    "micro_batch=2",
    "step_every=4",
    "steps=1e9",
    "lr_schedule.type=constant",
    "commit_every=50",
    "eval_every=200",
    "eval_batches=2",
    "keep_best=2",
    "device=cpu",
]


def is_curve(path: Path) -> bool:
    return path.suffix == ".jsonl" or "tfevents" in path.name


def disk_bytes(folder: Path, curves: bool) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            total += 512 * path.stat().st_blocks if is_curve(path) == curves else 0
    return total


def sample(root: int, folder: Path) -> dict[str, float]:
    return {
        "memory, MB": footprint.memory_bytes(root) / 1e6,
        "descriptors": footprint.sum_over_tree(root, psutil.Process.num_fds),
        "threads": footprint.sum_over_tree(root, psutil.Process.num_threads),
        "disk without the curves, MB": disk_bytes(folder, curves=False) / 1e6,
    }


def watch(folder: Path, seconds: float) -> list[dict[str, float]]:
    samples = []
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(["weighpoint", "train", *JOB], cwd=folder, stderr=log) as job,
    ):
        try:
            for _ in range(SAMPLES):
                time.sleep(seconds / SAMPLES)
                if job.poll() is not None:
                    sys.exit(f"bench: the job ended:\n{(folder / 'log').read_text()[-2000:]}")
                samples.append(sample(job.pid, folder / "run"))
        finally:
            job.terminate()
    return samples


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="./run bench soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    minutes = parser.parse_args(arguments).minutes
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        training.random_text(folder / "text.txt")
        samples = watch(folder, 60 * minutes)
        steps = json.loads((folder / "run/metrics.jsonl").read_text().splitlines()[-1])["step"]
        curves = disk_bytes(folder / "run", curves=True)
    print(f"{steps:,} steps in {minutes:g} minutes; the highest value in each quarter")
    size = SAMPLES // 4
    for figure in samples[0]:
        peaks = (
            max(each[figure] for each in samples[at:][:size]) for at in range(0, SAMPLES, size)
        )
        report.note(f"{figure}: {', '.join(f'{peak:,.1f}' for peak in peaks)}")
    report.note(f"the curves take {curves / steps:,.0f} bytes a step")
