"""Training GPT-2 in two stages on two cores, beside torch.distributed.pipelining's 1F1B."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tests.benchmarks import report

TARGET = 2
WARM_UP_STEPS = 3
DRAINING_STEPS = 1  # the product's first stage has no more to do, so its last step is too quick
BYTES = 256  # the vocabulary of a model without a tokenizer

# glibc would return large tensors to the system and fault them in again at each step.
PEER_ENVIRONMENT = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**36),
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}

PEER_MODES = {"fp32": ["fp32"], "bf16": ["bf16 weights", "bf16 autocast"]}

OPTIMIZERS: dict[str, dict[str, Any]] = {
    "adamw": {"lr": 3e-4},
    "nadam": {"lr": 3e-4},
    "sgd": {"lr": 1e-2, "momentum": 0.9},
    "adafactor": {},
    "muon": {"lr": 3e-4},
}

Steps = list[dict[str, float]]


@dataclass(frozen=True)
class Trial:
    text: str
    steps: int
    cores: list[int]
    family: str = "gpt2"
    layers: int = 6
    width: int = 384
    heads: int = 6
    key_heads: int = 0  # these two are for a Llama
    hidden: int = 0
    vocabulary: int = BYTES  # with any other, the text is the tokens' numbers
    context: int = 256
    micro_batch: int = 4
    step_every: int = 4
    stages: int = 2
    optimizer: str = "adamw"
    # For the peer alone.
    peer_layers: Sequence[int] = ()  # of each stage; by default the same number
    mode: str = "fp32"  # or "bf16 weights", "bf16 autocast"
    compiles: bool = False
    rendezvous: str = ""

    def __str__(self) -> str:
        return (
            f"{self.family} with {self.layers} layers, width {self.width}, {self.heads} heads,"
            f" context {self.context}, {self.vocabulary:,} tokens;"
            f" {self.step_every} micro-batches of {self.micro_batch}; {self.optimizer};"
            f" {self.stages} stage{'s' * (self.stages > 1)}"
        )


@dataclass(frozen=True)
class Product:
    """What Weighpoint trains."""

    benchmark: str
    description: str
    model_keys: Callable[[Trial], dict[str, object]]
    target: float


def native_keys(trial: Trial) -> dict[str, object]:
    keys: dict[str, object] = {
        "data.text": trial.text,
        "model.type": trial.family,
        "model.layers": trial.layers,
        "model.width": trial.width,
        "model.heads": trial.heads,
        "model.context": trial.context,
    }
    if trial.family == "llama":
        keys |= {"model.key_heads": trial.key_heads, "model.hidden": trial.hidden}
    return keys


NATIVE = Product("training", __doc__, native_keys, TARGET)


def output_of(command: list[str], environment: dict[str, str]) -> str:
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"bench: {' '.join(command)} failed:\n{result.stderr}")
    return result.stdout


def train_product(trial: Trial, keys: dict[str, object], precision: str, folder: Path) -> Steps:
    out = folder / "run"
    job = {
        "out": out,
        "steps": trial.steps,
        "micro_batch": trial.micro_batch,
        "step_every": trial.step_every,
        "optimizer.type": trial.optimizer,
        **{f"optimizer.{name}": value for name, value in OPTIMIZERS[trial.optimizer].items()},
        "lr_schedule.type": "constant",
        "clip_norm": 0,
        "pipeline.stages": trial.stages,
        "pipeline.schedule": "async",
        "device": "cpu",
        "precision": precision,
        "eval_batches": 1,
        **keys,
    }
    command = ["weighpoint", "train", *(f"{key}={value}" for key, value in job.items())]
    output_of(command, {"WEIGHPOINT_CACHE": str(folder / "cache")})
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


def train_peer(trial: Trial) -> Steps:
    with tempfile.TemporaryDirectory() as folder:
        given = json.dumps(asdict(replace(trial, rendezvous=f"{folder}/ranks")))
        command = [sys.executable, "-m", "tests.benchmarks.training_peer", given]
        steps: Steps = json.loads(output_of(command, PEER_ENVIRONMENT))
    return steps


def peer_name(trial: Trial) -> str:
    loop = "1F1B" if trial.stages > 1 else "loop"
    return f"PyTorch's {'compiled ' * trial.compiles}{loop} in {trial.mode}"


def step_ms(steps: Steps) -> float:
    return 1e3 * statistics.mean(step["seconds"] for step in steps[WARM_UP_STEPS:-DRAINING_STEPS])


def compare(case: str, product: Steps, peer_trials: list[Trial], target: float) -> None:
    """Runs each of the peers, and sets the fastest beside the product."""
    peers = {peer_name(trial): train_peer(trial) for trial in peer_trials}
    fastest = min(peers, key=lambda name: step_ms(peers[name]))
    trial = peer_trials[0]
    tokens = trial.micro_batch * trial.step_every * trial.context
    report.compare(
        case,
        report.Figure("Weighpoint", 1e3 * tokens / step_ms(product), "tokens/s"),
        report.Figure(fastest, 1e3 * tokens / step_ms(peers[fastest]), "tokens/s"),
        target,
    )
    for name, steps in {"Weighpoint": product, **peers}.items():
        losses = f"{steps[0]['loss']:.2f} to {steps[-1]['loss']:.2f}"
        report.note(f"{name}: {step_ms(steps):,.1f} ms a step, loss {losses}")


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
        trial = Trial(str(text.resolve()), steps, cores)
        product = train_product(trial, kind.model_keys(trial), precision, Path(folder))
        peers = [replace(trial, mode=mode) for mode in PEER_MODES[precision]]
        compare(f"{trial}; {precision}", product, peers, kind.target)
