"""PyTorch's side of a comparison, which trains until it is killed.

Its one argument is a Trial as JSON. It adds a line for each step to metrics.jsonl in its folder.
"""

import json
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.benchmarks.gpu import models

ADAMW: dict[str, Any] = {"lr": 1e-4, "weight_decay": 0.01}
MOST_LAYERS_COMPILED_WHOLE = 16  # a deeper model is compiled by blocks, which takes minutes less
BACKENDS = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]


@dataclass(frozen=True)
class Trial:
    shape: models.Shape
    text: str
    micro_batch: int
    step_every: int
    device: str
    offloads: bool = False
    compiler: str | None = None


class Resident:
    """fp32 weights under autocast, with a fused AdamW beside them."""

    def __init__(self, model: nn.Module) -> None:
        self.optimizer = torch.optim.AdamW(model.parameters(), fused=True, **ADAMW)
        self.is_last_backward = False

    def step(self) -> None:
        self.optimizer.step()
        self.optimizer.zero_grad()


class Offloaded:
    """bf16 weights, with pinned fp32 copies and a fused AdamW on the host.

    A gradient leaves as soon as the last backward has finished it, and each tensor's weights return
    while the host steps the next. The GPU does the casts, so the host only steps.
    """

    def __init__(self, model: nn.Module, device: str) -> None:
        self.api = torch.get_device_module(device)
        self.bus = self.api.Stream()
        self.is_last_backward = False
        self.leaving: list[tuple[Tensor, Any]] = []
        self.masters: dict[Tensor, tuple[Tensor, torch.optim.AdamW]] = {}
        for weight in model.parameters():
            master, gradient = (torch.empty(weight.shape, pin_memory=weight.is_cuda) for _ in "wg")
            master.copy_(weight.detach()).grad = gradient
            self.masters[weight] = master, torch.optim.AdamW([master], fused=True, **ADAMW)
            weight.register_post_accumulate_grad_hook(self.send)  # type: ignore[no-untyped-call]

    def send(self, weight: Tensor) -> None:
        if not self.is_last_backward:
            return
        gradient, arrived = self.masters[weight][0].grad, self.api.Event()
        assert gradient is not None and weight.grad is not None
        self.bus.wait_stream(self.api.current_stream())
        with self.api.stream(self.bus):
            gradient.copy_(weight.grad.float(), non_blocking=True)
            arrived.record()
        self.leaving.append((weight, arrived))

    def step(self) -> None:
        for weight, arrived in self.leaving:
            master, optimizer = self.masters[weight]
            arrived.synchronize()
            optimizer.step()
            # On backward's own stream, this follows the last use of the old weights.
            weight.detach().copy_(master.to(weight.device, non_blocking=True))
            weight.grad = None
        self.leaving.clear()


def compile_model(model: models.Model, compiler: str) -> None:
    settings: dict[str, Any] = {"backend": compiler, "fullgraph": True, "dynamic": False}
    if model.shape.layers <= MOST_LAYERS_COMPILED_WHOLE:
        model.compile(**settings)
        return
    for block in model.blocks:
        block.compile(**settings)
    model.score = torch.compile(model.score, **settings)  # type: ignore[method-assign]


def held_bytes(model: nn.Module, stepper: Resident | Offloaded) -> int:
    """Of weights, gradients and optimizer state on the device."""
    states = stepper.optimizer.state.values() if isinstance(stepper, Resident) else []
    moments = sum(each.nbytes for state in states for each in state.values())
    return int(2 * sum(each.nbytes for each in model.parameters()) + moments)


def allocated_bytes(device: str) -> int:
    return torch.cuda.memory_allocated() if device == "cuda" else 0


def train(trial: Trial) -> Iterator[dict[str, float]]:
    # As its users do, it pads GPT-2's vocabulary to a size that suits the tensor cores.
    shape = replace(trial.shape, vocabulary=-(-trial.shape.vocabulary // 64) * 64)
    device = trial.device
    model = models.create(shape, device, torch.bfloat16 if trial.offloads else torch.float32)
    stepper = Offloaded(model, device) if trial.offloads else Resident(model)
    if trial.compiler:
        compile_model(model, trial.compiler)
    turns = models.rotary_turns(shape, device)
    text = torch.frombuffer(bytearray(Path(trial.text).read_bytes()), dtype=torch.uint8)
    windows = text.to(device).unfold(0, shape.context + 1, 1)
    torch.manual_seed(0)
    while True:
        start = time.perf_counter()
        picks = torch.randint(len(windows), (trial.step_every, trial.micro_batch), device=device)
        total = torch.zeros((), device=device)
        for index, batch in enumerate(windows[picks].long(), 1):
            stepper.is_last_backward = index == trial.step_every
            with (
                torch.autocast(device, torch.bfloat16, enabled=not trial.offloads),
                sdpa_kernel(BACKENDS, set_priority=True),
            ):
                loss = model(batch[:, :-1].contiguous(), batch[:, 1:].contiguous(), turns)
            allocated = allocated_bytes(device)  # with the bf16 weights that backward needs
            (loss / trial.step_every).backward()
            total += loss.detach()
        stepper.step()
        mean = total.item() / trial.step_every
        seconds = time.perf_counter() - start
        sizes = {"held_bytes": held_bytes(model, stepper), "allocated_bytes": allocated}
        yield {"seconds": seconds, "loss": mean, **sizes}


def main() -> None:
    fields = json.loads(sys.argv[1])
    trial = Trial(**fields | {"shape": models.Shape(**fields["shape"])})
    torch.set_flush_denormal(True)
    with open("metrics.jsonl", "w", buffering=1) as metrics:
        for line in train(trial):
            print(json.dumps(line), file=metrics)


if __name__ == "__main__":
    main()
