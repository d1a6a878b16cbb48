"""One rank of GPT-2 under torch.distributed.pipelining's 1F1B, which training.py starts.

Its one argument is a Trial as JSON. The last rank prints each step's seconds and loss as JSON.
"""

import json
import math
import os
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.nn import functional

from tests.benchmarks.training import Trial

VOCABULARY = 256


class Block(nn.Module):
    def __init__(self, trial: Trial) -> None:
        super().__init__()
        width, self.heads = trial.width, trial.heads
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention_in, self.attention_out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed_in, self.feed_out = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        for linear in (self.attention_in, self.attention_out, self.feed_in, self.feed_out):
            projects = linear in (self.attention_out, self.feed_out)
            nn.init.normal_(
                linear.weight, std=0.02 / math.sqrt(2 * trial.layers if projects else 1)
            )
            nn.init.zeros_(linear.bias)

    def forward(self, stream: Tensor) -> Tensor:
        qkv = self.attention_in(self.attention_norm(stream)).chunk(3, dim=-1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in qkv)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        stream = stream + self.attention_out(attended.transpose(1, 2).flatten(2))
        hidden = functional.gelu(self.feed_in(self.feed_norm(stream)), approximate="tanh")
        stream = stream + self.feed_out(hidden)
        return stream


class Stage(nn.Module):
    """The first or the second half. Both hold the tied token table, and start it alike."""

    def __init__(self, trial: Trial) -> None:
        super().__init__()
        self.first = trial.rank == 0
        self.autocast = trial.mode == "bf16 autocast"
        torch.manual_seed(0)
        self.tokens = nn.Parameter(0.02 * torch.randn(VOCABULARY, trial.width))
        torch.manual_seed(1 + trial.rank)
        self.blocks = nn.Sequential(*(Block(trial) for _ in range(trial.layers // 2)))
        if self.first:
            self.positions = nn.Parameter(0.02 * torch.randn(trial.context, trial.width))
        else:
            self.final_norm = nn.LayerNorm(trial.width)

    def forward(self, batch: Tensor) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=self.autocast):
            if self.first:
                batch = functional.embedding(batch, self.tokens) + self.positions
            stream: Tensor = self.blocks(batch)
            return stream if self.first else functional.linear(self.final_norm(stream), self.tokens)


def mean_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


def read_windows(trial: Trial) -> Tensor:
    text = torch.frombuffer(bytearray(Path(trial.text).read_bytes()), dtype=torch.uint8)
    return text.unfold(0, trial.context + 1, 1)


def task(**fields: Any) -> Any:
    """The same two modules and the same data, for `./run bench stages`."""
    from weighpoint.torch.pipeline import Task  # which the peer does without

    trial = Trial(**fields)
    torch.set_flush_denormal(True)
    first, last = Stage(replace(trial, rank=0)), Stage(replace(trial, rank=1))
    last.tokens = first.tokens

    def loss(model: nn.Module, batch: Tensor) -> Tensor:
        return mean_loss(model(batch[:, :-1].long()), batch[:, 1:].long())

    return Task(nn.Sequential(first, last), read_windows(trial), loss)


def train(trial: Trial) -> list[dict[str, float]]:
    model = Stage(trial).to(torch.bfloat16 if trial.mode == "bf16 weights" else torch.float32)
    optimizer = torch.optim.AdamW(model.parameters(), lr=trial.lr, fused=True)
    stage = PipelineStage(model, trial.rank, 2, torch.device("cpu"))
    schedule = Schedule1F1B(stage, trial.step_every, loss_fn=mean_loss)
    windows = read_windows(trial)
    order = torch.Generator().manual_seed(0)
    steps = []
    for _ in range(trial.steps):
        start = time.perf_counter()
        picks = torch.randint(
            len(windows), (trial.micro_batch * trial.step_every,), generator=order
        )
        batch = windows[picks].long()
        losses: list[Tensor] = []
        if model.first:
            schedule.step(batch[:, :-1].contiguous())
        else:
            schedule.step(target=batch[:, 1:].contiguous(), losses=losses, return_outputs=False)
        dist.all_reduce(model.tokens.grad)
        optimizer.step()
        optimizer.zero_grad()
        loss = sum(part.item() for part in losses) / trial.step_every
        steps.append({"seconds": time.perf_counter() - start, "loss": loss})
    return steps


def main() -> None:
    trial = Trial(**json.loads(sys.argv[1]))
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    dist.init_process_group("gloo", f"file://{trial.rendezvous}", rank=trial.rank, world_size=2)
    os.sched_setaffinity(0, {trial.cores[trial.rank]})  # gloo's threads may use the idle core
    steps = train(trial)
    dist.destroy_process_group()
    if trial.rank == 1:
        print(json.dumps(steps))


if __name__ == "__main__":
    main()
