"""Training GPT-2 in two stages on two cores, beside torch.distributed.pipelining's 1F1B."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from tests.benchmarks import report

TARGET = 1.5
WARM_UP_STEPS = 3
DRAINING_STEPS = 1  # the product's first stage has no more to do, so its last step is too quick

# glibc would return large tensors to the system and fault them in again at each step.
PEER_ENVIRONMENT = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**36),
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}

PEER_MODES = {"fp32": ["fp32"], "bf16": ["bf16 weights", "bf16 autocast"]}

Steps = list[dict[str, float]]


@dataclass(frozen=True)
class Trial:
    text: str
    steps: int
    cores: list[int]  # one for each stage
    layers: int = 6
    width: int = 384
    heads: int = 6
    context: int = 256
    micro_batch: int = 4
    step_every: int = 4
    lr: float = 3e-4
    # For the peer alone.
    mode: str = "fp32"  # or "bf16 weights", "bf16 autocast"
    rendezvous: str = ""
    rank: int = 0


@dataclass(frozen=True)
class Product:
    """What Weighpoint trains."""

    benchmark: str
    description: str
    model_keys: Callable[[Trial], dict[str, object]]
    target: float


def native_keys(trial: Trial) -> dict[str, object]:
    return {
        "data.text": trial.text,
        "model.layers": trial.layers,
        "model.width": trial.width,
        "model.heads": trial.heads,
        "model.context": trial.context,
    }


NATIVE = Product("training", __doc__, native_keys, TARGET)


def train_product(trial: Trial, model: dict[str, object], precision: str, folder: Path) -> Steps:
    out = folder / "run"
    job = {
        "out": out,
        **model,
        "steps": trial.steps,
        "micro_batch": trial.micro_batch,
        "step_every": trial.step_every,
        "optimizer.type": "adamw",
        "optimizer.lr": trial.lr,
        "lr_schedule.type": "constant",
        "pipeline.stages": 2,
        "pipeline.schedule": "async",
        "device": "cpu",
        "precision": precision,
        "threads": 1,
        "eval_batches": 1,
    }
    command = ["weighpoint", "train", *(f"{key}={value}" for key, value in job.items())]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"bench: weighpoint train failed:\n{result.stderr}")
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


def start_peer(trial: Trial) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "tests.benchmarks.training_peer", json.dumps(asdict(trial))]
    environment = os.environ | PEER_ENVIRONMENT
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def train_peer(trial: Trial, mode: str, folder: Path) -> Steps:
    trial = replace(trial, mode=mode, rendezvous=str(folder / mode.replace(" ", "_")))
    with start_peer(replace(trial, rank=0)) as first, start_peer(replace(trial, rank=1)) as last:
        output, _ = last.communicate()
        if last.returncode != 0:
            first.kill()
            sys.exit(f"bench: the peer failed in {mode}")
    steps: Steps = json.loads(output)
    return steps


def step_ms(steps: Steps) -> float:
    return 1e3 * statistics.mean(step["seconds"] for step in steps[WARM_UP_STEPS:-DRAINING_STEPS])


def compare(trial: Trial, kind: Product, precision: str, folder: Path) -> None:
    product = train_product(trial, kind.model_keys(trial), precision, folder)
    peers = {f"1F1B in {mode}": train_peer(trial, mode, folder) for mode in PEER_MODES[precision]}
    fastest = min(peers, key=lambda name: step_ms(peers[name]))
    tokens = trial.micro_batch * trial.step_every * trial.context
    report.compare(
        f"{trial.layers} layers, width {trial.width}, {trial.heads} heads, context {trial.context},"
        f" {trial.step_every} micro-batches of {trial.micro_batch}, 2 stages, {precision}",
        report.Figure("Weighpoint", 1e3 * tokens / step_ms(product), "tokens/s"),
        report.Figure(f"PyTorch {fastest}", 1e3 * tokens / step_ms(peers[fastest]), "tokens/s"),
        kind.target,
    )
    for name, steps in {"Weighpoint": product, **peers}.items():
        losses = f"{steps[0]['loss']:.2f} to {steps[-1]['loss']:.2f}"
        report.note(f"{name}: {step_ms(steps):,.0f} ms a step, loss {losses}")


def random_text(path: Path) -> Path:
    chooser = random.Random(0)
    letters = "abcdefghijklmnopqrstuvwxyz"
    words = ["".join(chooser.choices(letters, k=chooser.randint(1, 9))) for _ in range(1000)]
    path.write_text(" ".join(chooser.choices(words, k=100_000)))
    return path


def settle(parser: argparse.ArgumentParser, options: argparse.Namespace) -> str:
    """Checks --steps, keeps to two cores, and returns what --precision comes to here."""
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        parser.error("it needs two cores")
    os.sched_setaffinity(0, cores)  # for all that it starts, the parameter service included
    if options.precision != "auto":
        return str(options.precision)
    if "avx512_bf16" in report.machine():
        return "bf16"
    report.note("this processor has no bf16, so both sides run in fp32")
    return "fp32"


def run(arguments: list[str], kind: Product = NATIVE) -> None:
    parser = argparse.ArgumentParser(
        prog=f"./run bench {kind.benchmark}", description=kind.description
    )
    parser.add_argument("--text", type=Path, help="by default, seeded random words")
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    parser.add_argument("--steps", type=int, default=10, help="timed steps on each side")
    options = parser.parse_args(arguments)
    precision = settle(parser, options)
    cores = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder:
        text = options.text or random_text(Path(folder) / "text.txt")
        steps = WARM_UP_STEPS + options.steps + DRAINING_STEPS
        compare(Trial(str(text.resolve()), steps, cores), kind, precision, Path(folder))
