"""What the benchmarks of kernels/update share. Import it before torch."""

import argparse
import os

from tests.benchmarks import report
from tests.kernels.update.libraries import load_harness

# The product's arrays lie on huge pages, so PyTorch's do too.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
load_harness()

import torch  # noqa: E402

from tests.kernels.update.harness import Harness, output  # noqa: E402


def parser(name: str, description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(prog=f"./run bench {name}", description=description)
    made.add_argument("--parameters", type=float, default=128, help="in millions (128)")
    made.add_argument("--threads", type=int, default=report.processors(), help="for both sides")
    made.add_argument("--repeats", type=int, default=7, help="timed rounds (7)")
    return made


def matrices(millions: float, shape: tuple[int, int] = (1024, 4096)) -> dict[str, tuple[int, ...]]:
    count = max(1, round(millions * 1e6 / (shape[0] * shape[1])))
    return {f"t{i}": shape for i in range(count)}


def noise(elements: int, scale: float, dtype: torch.dtype) -> torch.Tensor:
    """Repeats a million normal numbers, since drawing them all takes longer than the benchmark."""
    sample = (torch.randn(1_000_003) * scale).to(dtype)
    return sample.repeat(elements // len(sample) + 1)[:elements]


class Product:
    """One optimizer with a bf16 gradient to read and bf16 weights to write."""

    def __init__(
        self,
        shapes: dict[str, tuple[int, ...]],
        optimizer: dict[str, object],
        threads: int,
        ahead: int = 0,
    ) -> None:
        torch.manual_seed(0)
        torch.set_num_threads(threads)
        self.harness = Harness(shapes, optimizer, threads=threads)
        elements = self.harness.elements
        self.harness.flat_weights().copy_(noise(elements, 0.02, torch.float32))
        self.gradients = self.harness.split(noise(elements, 1e-3, torch.bfloat16))
        self.sent = torch.zeros(elements, dtype=torch.bfloat16)
        self.outputs = [output(self.sent, ahead)]
        self.step = self.harness.stepper(self.gradients, self.outputs)


class Peer:
    """fp32 master weights for a torch optimizer, with the casts into preallocated memory."""

    def __init__(self, product: Product) -> None:
        self.received = list(product.gradients.values())
        self.weights = list(product.harness.weights().values())
        self.gradients = [torch.zeros_like(weight) for weight in self.weights]
        for weight, gradient in zip(self.weights, self.gradients, strict=True):
            weight.grad = gradient
        self.flat_sent = torch.zeros_like(product.sent)
        self.sent = list(product.harness.split(self.flat_sent).values())

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        torch._foreach_copy_(self.gradients, self.received)
        optimizer.step()

    def step_and_send(self, optimizer: torch.optim.Optimizer) -> None:
        self.step(optimizer)
        torch._foreach_copy_(self.sent, self.weights)
