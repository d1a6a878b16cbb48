"""Jobs of many shapes on two cores, each beside the faster of PyTorch as it is and compiled.

The peer is torch.distributed.pipelining's 1F1B, or for one stage a plain loop. Compiling is not
timed. It takes some minutes in all until TorchInductor's cache has the kernels.
"""

import argparse
import os
import random
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unittest import mock

from tests.benchmarks import report, training
from tests.benchmarks.training import Trial

TARGET = 1.5

ONLY_AVX2 = {
    "WEIGHPOINT_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


@dataclass(frozen=True)
class Shape:
    sizes: dict[str, Any]  # the fields in which its Trial differs from the main job's
    brevity: int = 1  # how many of its steps count as one of --steps
    precision: str | None = None
    environment: dict[str, str] = field(default_factory=dict)


SMALL = {"layers": 4, "width": 320, "heads": 5, "context": 128}
SHAPES = {
    "odd": Shape({"layers": 4, "width": 350, "heads": 7, "context": 197, "micro_batch": 3}),
    "long": Shape({"layers": 2, "width": 128, "heads": 2, "context": 4096, "micro_batch": 1}),
    "vocabulary": Shape(
        {"width": 256, "heads": 4, "context": 128, "micro_batch": 2}
        | {"vocabulary": 50_257, "peer_layers": [6, 0]}
    ),
    "tiny": Shape({"layers": 2, "width": 32, "heads": 2, "context": 32}, brevity=50),
    "deep": Shape(
        {"layers": 16, "width": 128, "heads": 4, "context": 64, "stages": 16, "step_every": 16}
    ),
    "single": Shape({"layers": 2, "width": 768, "heads": 12, "context": 96, "stages": 1}),
    "llama": Shape(
        {"family": "llama", "layers": 4, "width": 512, "heads": 8, "micro_batch": 2}
        | {"key_heads": 2, "hidden": 1376}
    ),
    **{
        name: Shape(SMALL | {"optimizer": name})
        for name in training.OPTIMIZERS
        if name != Trial.optimizer
    },
    "fp32": Shape({}, precision="fp32"),
    "avx2": Shape({}, precision="fp32", environment=ONLY_AVX2),
}
START = "start"


def write_worded_model(trial: Trial, folder: Path) -> None:
    """A new GPT-2 whose tokenizer takes each number for the token of that number."""
    import tokenizers
    import transformers

    words = tokenizers.models.WordLevel({str(i): i for i in range(trial.vocabulary)}, "0")
    splitter = tokenizers.Tokenizer(words)
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.logging.disable_progress_bar()
    transformers.PreTrainedTokenizerFast(tokenizer_object=splitter).save_pretrained(folder)
    config = transformers.GPT2Config(
        vocab_size=trial.vocabulary,
        n_positions=trial.context,
        n_embd=trial.width,
        n_layer=trial.layers,
        n_head=trial.heads,
    )
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)


def write_numbers(trial: Trial) -> None:
    """By Zipf's law, as words are."""
    shares = [1 / (1 + token) for token in range(trial.vocabulary)]
    tokens = random.Random(0).choices(range(trial.vocabulary), shares, k=100_000)
    Path(trial.text).write_text(" ".join(map(str, tokens)))


def write_inputs(trial: Trial, folder: Path) -> dict[str, object]:
    """Returns the keys that name them."""
    if trial.vocabulary == training.BYTES:
        training.random_text(Path(trial.text))
        return training.native_keys(trial)
    write_numbers(trial)
    write_worded_model(trial, folder / "model")
    return training.native_keys(trial) | {"model.path": folder / "model"}


def compare_steps(name: str, steps: int, precision: str, folder: Path) -> None:
    shape = SHAPES[name]
    precision = shape.precision or precision
    steps = training.WARM_UP_STEPS + steps * shape.brevity + training.DRAINING_STEPS
    trial = Trial(str(folder / "text.txt"), steps, sorted(os.sched_getaffinity(0)), **shape.sizes)
    peers = [
        replace(trial, mode=mode, compiles=compiles)
        for mode in training.PEER_MODES[precision]
        for compiles in (False, True)
    ]
    with mock.patch.dict(os.environ, shape.environment):
        product = training.train_product(trial, write_inputs(trial, folder), precision, folder)
        training.compare(f"{name}: {trial}; {precision}", product, peers, TARGET)


def compare_starts(precision: str, folder: Path) -> None:
    trial = Trial(str(folder / "text.txt"), 1, sorted(os.sched_getaffinity(0)))
    peer = replace(trial, mode=training.PEER_MODES[precision][0])
    keys = write_inputs(trial, folder)
    began = time.perf_counter()
    training.train_product(trial, keys, precision, folder)
    between = time.perf_counter()
    training.train_peer(peer)
    report.compare(
        f"{START}: one step of the main job, from the program's start to its exit",
        report.Figure("Weighpoint", between - began, "s"),
        report.Figure(training.peer_name(peer), time.perf_counter() - between, "s"),
        TARGET,
    )
    report.note("only Weighpoint also evaluates, commits, writes the model and prints a sample")


def run(arguments: list[str]) -> None:
    names = [*SHAPES, START]
    parser = argparse.ArgumentParser(prog="./run bench shapes", description=__doc__)
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    parser.add_argument("--steps", type=int, default=4, help="timed steps on each side")
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=", ".join(names))
    options = parser.parse_args(arguments)
    if unknown := set(options.shapes) - set(names):
        parser.error(f"there is no shape {', '.join(sorted(unknown))}")
    precision = training.settle(parser, options)
    if "avx512f" not in report.machine():
        names.remove("avx2")  # it would be "fp32" again
    for name in options.shapes or names:
        with tempfile.TemporaryDirectory() as folder:
            if name == START:
                compare_starts(precision, Path(folder))
            else:
                compare_steps(name, options.steps, precision, Path(folder))
