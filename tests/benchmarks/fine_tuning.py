"""Fine-tuning all of a Hugging Face model on two cores, beside transformers with fused AdamW.

Both take the same micro-batches of seeded random words. Memory is the highest sum of the
proportional set sizes of a side's processes, from its start to its end, sampled twice a second.
"""

import argparse
import json
import statistics
import sys
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from tests.benchmarks import footprint, report, training

TARGET = 1.5
WARM_UP_STEPS = 2


@dataclass(frozen=True)
class Trial:
    model: str
    text: str
    steps: int
    context: int
    micro_batch: int
    step_every: int
    lr: float = 5e-5
    mode: str = "fp32"  # the peer's; or "bf16 weights", "bf16 autocast"


@dataclass(frozen=True)
class Result:
    steps: training.Steps
    peak_bytes: int

    def step_seconds(self) -> float:
        return statistics.mean(step["seconds"] for step in self.steps[WARM_UP_STEPS:])


def train_product(trial: Trial, overrides: list[str], folder: Path) -> Result:
    out = folder / "run"
    job = {
        "out": out,
        "model.path": trial.model,
        "model.context": trial.context,
        "data.text": trial.text,
        "data.held_out": 0,
        "steps": trial.steps + training.DRAINING_STEPS,
        "micro_batch": trial.micro_batch,
        "step_every": trial.step_every,
        "optimizer.type": "adamw",
        "optimizer.lr": trial.lr,
        "lr_schedule.type": "constant",
        "clip_norm": 0,
        "device": "cpu",
    }
    command = ["weighpoint", "train", *(f"{key}={value}" for key, value in job.items()), *overrides]
    peak = footprint.measure(command, {"WEIGHPOINT_CACHE": str(folder / "cache")}).peak_bytes
    lines = (out / "metrics.jsonl").read_text().splitlines()
    return Result([json.loads(line) for line in lines[: trial.steps]], peak)


def train_peer(trial: Trial) -> Result:
    command = [sys.executable, "-m", "tests.benchmarks.fine_tuning_peer", json.dumps(asdict(trial))]
    threads = {"OMP_NUM_THREADS": str(report.processors())}
    taken = footprint.measure(command, training.PEER_ENVIRONMENT | threads)
    return Result(json.loads(taken.output), taken.peak_bytes)


def compare(trial: Trial, precision: str, overrides: list[str], folder: Path) -> None:
    product = train_product(trial, [f"precision={precision}", *overrides], folder)
    peers = {
        f"transformers in {mode}": train_peer(replace(trial, mode=mode))
        for mode in training.PEER_MODES[precision]
    }
    fastest = min(peers, key=lambda name: peers[name].step_seconds())
    tokens = trial.micro_batch * trial.step_every * trial.context
    report.compare(
        f"{trial.model}, context {trial.context},"
        f" {trial.step_every} micro-batches of {trial.micro_batch}, {precision}",
        report.Figure("Weighpoint", tokens / product.step_seconds(), "tokens/s"),
        report.Figure(fastest, tokens / peers[fastest].step_seconds(), "tokens/s"),
        TARGET,
    )
    for name, result in {"Weighpoint": product, **peers}.items():
        losses = f"{result.steps[0]['loss']:.2f} to {result.steps[-1]['loss']:.2f}"
        report.note(
            f"{name}: {result.step_seconds():.2f} s a step, loss {losses},"
            f" peak memory {result.peak_bytes / 1e9:.2f} GB"
        )


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="./run bench fine_tuning", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    parser.add_argument("--steps", type=int, default=2, help="timed steps on each side")
    parser.add_argument("--context", type=int, default=512)
    parser.add_argument("--micro-batch", type=int, default=2)
    parser.add_argument("--step-every", type=int, default=2)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="for Weighpoint's job")
    options = parser.parse_args(arguments)
    precision = training.settle(parser, options)
    sizes = (options.context, options.micro_batch, options.step_every)
    with tempfile.TemporaryDirectory() as folder:
        text = training.random_text(Path(folder) / "text.txt")
        trial = Trial(options.model, str(text), WARM_UP_STEPS + options.steps, *sizes)
        compare(trial, precision, options.overrides, Path(folder))
