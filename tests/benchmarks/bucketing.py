"""Bucketing beside fixed batches, on text whose lengths are spread as those of sentences are."""

import argparse
import json
import math
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import GPT2Config, GPT2LMHeadModel

from tests.benchmarks import report
from weighpoint.torch.pipeline import Outcome, Task

TARGET = 1.5
WORDS, CONTEXT, SEQUENCES = 1000, 128, 16
MEDIAN_LENGTH, SPREAD = 24, 0.6  # of a log-normal distribution
WARM_UP_STEPS = 1


def sentences(count: int) -> list[list[int]]:
    draw = random.Random(0)
    lengths = (round(draw.lognormvariate(math.log(MEDIAN_LENGTH), SPREAD)) for _ in range(count))
    return [draw.choices(range(1, WORDS), k=min(max(each, 2), CONTEXT)) for each in lengths]


def create_model() -> Any:
    still = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
    sizes = {"n_layer": 2, "n_embd": 192, "n_head": 3, "n_positions": CONTEXT, "vocab_size": WORDS}
    return GPT2LMHeadModel(GPT2Config(bos_token_id=0, eos_token_id=0, **sizes, **still))


def task(examples: int, tally: str) -> Task:
    """Each micro-batch is padded to its own longest example, and adds its size to `tally`."""

    def loss(model: Any, batch: torch.Tensor) -> Outcome:
        targets = batch[:, 1:].flatten()
        if torch.is_grad_enabled():
            with open(tally, "a") as file:
                print(len(targets), file=file)
        logits = model(batch[:, :-1].clamp(min=0), use_cache=False).logits
        return Outcome(cross_entropy(logits.flatten(0, 1), targets), (targets >= 0).sum())

    def collate(chosen: list[torch.Tensor]) -> torch.Tensor:
        return pad_sequence(chosen, batch_first=True, padding_value=-100)

    train = [torch.tensor([*each, 0]) for each in sentences(examples)]
    return Task(create_model(), train, loss, collate=collate, length=lambda each: len(each) - 1)


def save_native(folder: Path, examples: int) -> list[str]:
    """Returns the job's keys for the model and the text."""
    create_model().save_pretrained(folder / "base")
    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(WORDS)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "base/tokenizer.json"))
    (folder / "base/tokenizer_config.json").write_text(json.dumps({"eos_token": "w0"}))
    texts = (" ".join(f"w{word}" for word in each) for each in sentences(examples))
    (folder / "text.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))
    files = [f"model.path={folder}/base", f"data.text={folder}/text.jsonl"]
    return [*files, "data.held_out=0", f"model.context={CONTEXT}"]


def train(out: Path, keys: list[str]) -> tuple[float, str]:
    """For one epoch: the real tokens a second, and the log."""
    job = [f"out={out}", "epochs=1", "step_every=2", "pipeline.stages=1", "threads=1", *keys]
    (out.parent / "job.yaml").write_text("{device: cpu, precision: fp32}")
    command = ["weighpoint", "train", str(out.parent / "job.yaml"), *job]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"bench: weighpoint train failed:\n{result.stderr}")

    def total(file: str, name: str) -> float:
        lines = (out / file).read_text().splitlines()[WARM_UP_STEPS:]
        return float(sum(json.loads(line)[name] for line in lines))

    return total("statistics.jsonl", "count") / total("metrics.jsonl", "seconds"), result.stderr


def compare(case: str, speeds: dict[str, float], fullness: dict[str, float]) -> None:
    bucketed, fixed, *_ = (report.Figure(name, each, "tokens/s") for name, each in speeds.items())
    report.compare(case, bucketed, fixed, TARGET)
    for name, speed in speeds.items():
        report.note(f"{name}: {speed:,.0f} tokens/s, {1 - fullness[name]:.0%} padding")


BATCHES = {
    "bucketed": f"bucketing.tokens={SEQUENCES * CONTEXT}",
    "fixed": f"micro_batch={SEQUENCES}",
}


def compare_pytorch(folder: Path, examples: int) -> None:
    speeds, fullness = {}, {}
    for name, batches in BATCHES.items():
        tally = folder / f"{name}.txt"
        args = json.dumps({"examples": examples, "tally": str(tally)})
        keys = [f"model.task={__name__}:task", f"model.args={args}", batches]
        speeds[name], _ = train(folder / f"torch_{name}", keys)
        real = sum(map(len, sentences(examples)))
        fullness[name] = real / sum(map(int, tally.read_text().split()))
    compare("PyTorch modules; fixed batches are padded to their longest", speeds, fullness)


def compare_native(folder: Path, examples: int) -> None:
    keys = save_native(folder, examples)
    rows = {name: [batches, "data.pack=false"] for name, batches in BATCHES.items()}
    speeds, fullness = {}, {}
    for name, batches in (rows | {"packed": [f"micro_batch={SEQUENCES // 4}"]}).items():
        speeds[name], log = train(folder / name, [*keys, *batches])
        fullness[name] = int(re.findall(r"(\d+)% full", log)[-1]) / 100
    compare("native layers; fixed batches are padded to the context", speeds, fullness)


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="./run bench bucketing", description=__doc__)
    parser.add_argument("--examples", type=int, default=1000, help="in the epoch that is timed")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        compare_pytorch(Path(folder), options.examples)
        compare_native(Path(folder), options.examples)
