"""Training under torch.distributed.pipelining's 1F1B, or for one stage in a plain loop.

training.py starts it with a Trial as JSON. It prints each step's seconds and loss as JSON.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

from tests.benchmarks.training import BYTES, OPTIMIZERS, Steps, Trial
from tests.benchmarks.training_model import Stage, mean_loss

# From a step's windows to its loss, which only the last stage knows. It leaves the gradients.
Passes = Callable[[Tensor], float]


def read_windows(trial: Trial) -> Tensor:
    content = Path(trial.text).read_bytes()
    if trial.vocabulary == BYTES:
        tokens = torch.frombuffer(bytearray(content), dtype=torch.uint8)
    else:
        tokens = torch.tensor([int(word) for word in content.split()])
    return tokens.unfold(0, trial.context + 1, 1)


def task(**fields: Any) -> Any:
    """The same two modules and the same data, for `./run bench stages`."""
    from weighpoint.torch.pipeline import Task  # which the peer does without

    trial = Trial(**fields)
    torch.set_flush_denormal(True)
    first, last = Stage(trial, 0), Stage(trial, 1)
    last.tokens = first.tokens

    def loss(model: nn.Module, batch: Tensor) -> Tensor:
        return mean_loss(model(batch[:, :-1].long()), batch[:, 1:].long())

    return Task(nn.Sequential(first, last), read_windows(trial), loss)


def make_optimizers(trial: Trial, model: Stage) -> list[torch.optim.Optimizer]:
    """Each in its fastest form."""
    weights, options = list(model.parameters()), OPTIMIZERS[trial.optimizer]
    if trial.optimizer == "adafactor":
        from transformers.optimization import Adafactor

        return [Adafactor(weights, **options)]
    if trial.optimizer == "nadam":
        return [torch.optim.NAdam(weights, foreach=True, **options)]
    if trial.optimizer != "muon":
        kind = {"adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[trial.optimizer]
        return [kind(weights, fused=True, **options)]
    if trial.mode == "fp32":  # Muon rounds to bf16, which such a processor multiplies very slowly
        Tensor.bfloat16 = Tensor.clone  # type: ignore[method-assign,assignment]
    matrices = {weight for weight in model.blocks.parameters() if weight.dim() == 2}
    return [
        torch.optim.Muon(list(matrices), adjust_lr_fn="match_rms_adamw", **options),
        torch.optim.AdamW(
            [each for each in weights if each not in matrices], fused=True, **options
        ),
    ]


def plain_passes(trial: Trial, model: Stage) -> Passes:
    def loss_of(batch: Tensor) -> Tensor:
        return mean_loss(model(batch[:, :-1]), batch[:, 1:]) / trial.step_every

    forward = torch.compile(loss_of) if trial.compiles else loss_of

    def run(windows: Tensor) -> float:
        total = 0.0
        for batch in windows.split(trial.micro_batch):
            loss = forward(batch)
            loss.backward()
            total += loss.item()
        return total

    return run


def pipelined_passes(trial: Trial, model: Stage, rank: int) -> Passes:
    dist.init_process_group(
        "gloo", f"file://{trial.rendezvous}", rank=rank, world_size=trial.stages
    )
    ends = dist.new_group([0, trial.stages - 1])
    if trial.stages == len(trial.cores):
        os.sched_setaffinity(0, {trial.cores[rank]})  # gloo's threads may use the idle core
    if trial.compiles:  # by blocks, as torchtitan does, which compiles one for all
        for block in model.blocks:
            block.compile()
    stage = PipelineStage(model, rank, trial.stages, torch.device("cpu"))
    loss = torch.compile(mean_loss) if trial.compiles else mean_loss
    schedule = Schedule1F1B(stage, trial.step_every, loss_fn=loss)

    def run(windows: Tensor) -> float:
        losses: list[Tensor] = []
        inputs = [windows[:, :-1].contiguous()] if model.first else []
        targets = windows[:, 1:].contiguous() if model.last else None
        schedule.step(*inputs, target=targets, losses=losses, return_outputs=False)
        if model.first or model.last:
            dist.all_reduce(model.tokens.grad, group=ends)
        return sum(part.item() for part in losses) / trial.step_every

    return run


def train(rank: int, trial: Trial) -> None:
    torch.set_num_threads(max(1, len(trial.cores) // trial.stages))
    torch.set_flush_denormal(True)
    model = Stage(trial, rank).to(torch.bfloat16 if trial.mode == "bf16 weights" else torch.float32)
    optimizers = make_optimizers(trial, model)
    passes = (
        pipelined_passes(trial, model, rank) if trial.stages > 1 else plain_passes(trial, model)
    )
    windows = read_windows(trial)
    order = torch.Generator().manual_seed(0)
    steps: Steps = []
    for _ in range(trial.steps):
        start = time.perf_counter()
        picks = torch.randint(
            len(windows), (trial.micro_batch * trial.step_every,), generator=order
        )
        loss = passes(windows[picks].long())
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        steps.append({"seconds": time.perf_counter() - start, "loss": loss})
    if trial.stages > 1:
        dist.barrier()
        dist.destroy_process_group()
    if model.last:
        print(json.dumps(steps), flush=True)


def main() -> None:
    trial = Trial(**json.loads(sys.argv[1]))
    # Forked ranks import PyTorch once between them.
    torch.multiprocessing.start_processes(train, (trial,), trial.stages, start_method="fork")


if __name__ == "__main__":
    main()
