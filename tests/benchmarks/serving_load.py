"""The expert that both servers offer, and the clients that call it."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

WIDTH = 1024
MAX_BATCH = 1024
Call = Callable[[Tensor], Tensor]


class Case(NamedTuple):
    clients: int
    rows: int  # of each call
    trains: bool
    seconds: float
    least_batch: int  # the server's setting, in rows


class Expert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.feed = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, inputs: Tensor) -> Any:
        return self.norm(inputs + self.feed(inputs))


def samples_per_second(call: Call, case: Case) -> float:
    """Each client is a thread that calls again as soon as it has its answer.

    All make as many calls, since hivemind never computes less than its least batch.
    """
    clients, rows, trains, seconds, _ = case
    values, gradient = torch.randn(2, rows, WIDTH)

    def work(turns: int) -> None:
        with torch.set_grad_enabled(trains):
            for _ in range(turns):
                outputs = call(values.detach().requires_grad_(trains))
                if trains:
                    torch.autograd.backward(outputs, gradient)

    with ThreadPoolExecutor(clients) as threads:

        def seconds_a_turn(turns: int) -> float:
            start = time.perf_counter()
            list(threads.map(work, [turns] * clients))
            return (time.perf_counter() - start) / turns

        turns = math.ceil(seconds / min(seconds_a_turn(1) for _ in range(2)))
        return clients * rows / seconds_a_turn(turns)
