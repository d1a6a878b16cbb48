"""The expert that both servers offer, and the clients that call it."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn

WIDTH = 1024
MAX_BATCH = 1024
Call = Callable[[Tensor], Tensor]


class Expert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.feed = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, inputs: Tensor) -> Any:
        return self.norm(inputs + self.feed(inputs))


def samples_per_second(clients: Sequence[Call], rows: int, trains: bool, seconds: float) -> float:
    """Each client is a thread that calls again as soon as it has its answer."""
    values, gradient = torch.randn(2, rows, WIDTH)

    def work(call: Call, until: float) -> int:
        done = 0
        with torch.set_grad_enabled(trains):
            while not done or time.perf_counter() < until:
                outputs = call(values.detach().requires_grad_(trains))
                if trains:
                    torch.autograd.backward(outputs, gradient)
                done += rows
        return done

    with ThreadPoolExecutor(len(clients)) as threads:
        list(threads.map(work, clients, [0.0] * len(clients)))
        start = time.perf_counter()
        samples = sum(threads.map(work, clients, [start + seconds] * len(clients)))
        return samples / (time.perf_counter() - start)
