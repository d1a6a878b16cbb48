"""Ten times the parameters, tensors, steps or data: what they take in time and in memory.

Each case runs at two sizes, from the start of its processes to their exit; a client's time is that
of its calls, without Python's start. Memory is the highest sum of the processes' proportional set
sizes, sampled 20 times a second. The target is at most 11 times of each.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from tests.benchmarks import footprint, report, training
from tests.benchmarks.footprint import Footprint

GROWTH = 10
TARGET = 11
SAMPLE_SECONDS = 0.05

Phases = Iterator[tuple[str, Footprint]]


def program(folder: Path, *words: object) -> Footprint:
    return footprint.measure(["weighpoint", *map(str, words)], {}, SAMPLE_SECONDS, folder)


def train(folder: Path, *words: str, steps: int = 4, layers: int = 2, width: int = 16) -> Footprint:
    if not (folder / "text.txt").exists():
        training.random_text(folder / "text.txt")
    model = f"model={{layers: {layers}, width: {width}, heads: 2, context: 16}}"
    job = ["out=run", "data.text=text.txt", model, "micro_batch=2", "step_every=2", "device=cpu"]
    job += ["eval_batches=1", "lr_schedule.type=constant", f"steps={steps}"]
    return program(folder, "train", *job, *words)


def whole_model(folder: Path, layers: int, width: int, steps: int) -> Phases:
    yield "train", train(folder, steps=steps, layers=layers, width=width)
    yield "resume", train(folder, steps=steps + 1, layers=layers, width=width)
    yield "export", program(folder, "export", "run", "model")
    yield "import", program(folder, "import", "model", "copy", "--service", "./store")


def job_parameters(folder: Path, scale: int) -> Phases:
    """A job with 6M and 60M parameters"""
    return whole_model(folder, layers=2 * scale, width=512, steps=4)


def job_tensors(folder: Path, scale: int) -> Phases:
    """A job with 300 and 3,000 tensors"""
    return whole_model(folder, layers=25 * scale, width=16, steps=100)


def job_steps(folder: Path, scale: int) -> Phases:
    """A job of 2,000 and 20,000 steps, with a commit every 100"""
    yield "train", train(folder, "commit_every=100", steps=2000 * scale)
    yield "resume", train(folder, "commit_every=100", steps=2000 * scale + 1)
    yield "report", program(folder, "report", "run")


def job_data(folder: Path, scale: int) -> Phases:
    """A job on 100 MB and 1 GB of text"""
    words = training.random_text(folder / "text.txt").read_bytes()
    with (folder / "text.txt").open("wb") as file:
        file.writelines([words] * (scale * 10**8 // len(words)))
    yield "train", train(folder, steps=100)


def client(folder: Path, **sizes: object) -> Phases:
    command = [sys.executable, "-m", "tests.benchmarks.scaling_client", json.dumps(sizes)]
    taken = footprint.measure(command, {}, SAMPLE_SECONDS, folder)
    for phase, seconds in json.loads(taken.output).items():
        yield phase, replace(taken, seconds=seconds)


def client_parameters(folder: Path, scale: int) -> Phases:
    """A client with one tensor of 10M and 100M parameters"""
    return client(folder, length=scale * 10**7)


def client_tensors(folder: Path, scale: int) -> Phases:
    """A client with 10,000 and 100,000 tensors"""
    return client(folder, tensors=scale * 10**4)


def client_components(folder: Path, scale: int) -> Phases:
    """A client with 100 and 1,000 components"""
    return client(folder, components=scale * 100)


def client_steps(folder: Path, scale: int) -> Phases:
    """A client's 1,000 and 10,000 durable steps"""
    return client(folder, steps=scale * 1000, durability="step")


def torch_tensors(folder: Path, scale: int) -> Phases:
    """weighpoint.torch with 2,000 and 20,000 tensors"""
    return client(folder, tensors=scale * 2000, through_torch=True)


CASES: list[Callable[[Path, int], Phases]] = [
    job_parameters,
    job_tensors,
    job_steps,
    job_data,
    client_parameters,
    client_tensors,
    client_components,
    client_steps,
    torch_tensors,
]


def take(case: Callable[[Path, int], Phases], scale: int) -> dict[str, Footprint]:
    with tempfile.TemporaryDirectory() as folder:
        return dict(case(Path(folder), scale))


def growth(small: float, large: float, unit: str) -> str:
    if not small:
        return "too short for a sample of its memory"
    verdict = " MISSED" if large > TARGET * small else ""
    return f"{small:,.0f} to {large:,.0f} {unit}, {large / small:.1f}x{verdict}"


def run(arguments: list[str]) -> None:
    cases = {case.__name__: case for case in CASES}
    parser = argparse.ArgumentParser(prog="./run bench scaling", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    for name in parser.parse_args(arguments).cases:
        smaller, larger = take(cases[name], 1), take(cases[name], GROWTH)
        print(cases[name].__doc__)
        for phase, small in smaller.items():
            time = growth(1e3 * small.seconds, 1e3 * larger[phase].seconds, "ms")
            memory = growth(small.peak_bytes / 1e6, larger[phase].peak_bytes / 1e6, "MB")
            report.note(f"{phase}: {time} | {memory}")
