"""Push, step and pull from Python, beside a parameter server on torch.distributed.rpc.

Both sides keep fp32 AdamW state in another process, and make one call a step that takes a gradient
and returns new weights. The peer uses PyTorch's fused step, and the best of its transports counts.
It is timed as it comes, and with THP_MEM_ALLOC_ENABLE=1, which spares it most page faults.
Weighpoint's gradient is an ordinary array; the time from Component.buffer() is shown beside it.
"""

import argparse
import contextlib
import functools
import multiprocessing
import os
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest import mock

import numpy as np

import weighpoint
from tests.benchmarks import report, service_peer
from tests.benchmarks.report import Figure

LARGE, SMALL, MANY = 32_000_000, 32_000, 10_000
WARM_SECONDS = 1.5  # after its first step the service gets memory ready for a commit
OPTIONS = {"lr": 1e-3, "weight_decay": 0.01}
TUNED = {"THP_MEM_ALLOC_ENABLE": "1"}
ALLOCATORS = {"": {}, ", huge pages": TUNED}


def gradient_of(elements: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(elements, np.float32)


def steady_ms(elements: int, call: Callable[[], object]) -> float:
    """The median in a loop that has warmed up. Each side is timed with the other gone."""
    is_small = elements <= SMALL
    call()
    until = time.monotonic() + (0.05 if is_small else WARM_SECONDS)
    while time.monotonic() < until:
        call()
    return report.median_ms(call, repeats=200 if is_small else 9, pause=0)[0]


@contextlib.contextmanager
def private_service(shared_memory: bool) -> Iterator[weighpoint.Service]:
    with (
        tempfile.TemporaryDirectory() as folder,
        weighpoint.connect(folder, shared_memory=shared_memory) as service,
    ):
        yield service


def time_product(elements: int, tensors: int = 1, shared_memory: bool = True) -> list[float]:
    """From ordinary arrays, and from a buffer."""
    flat = gradient_of(elements)
    gradients = {f"t{i}": each for i, each in enumerate(np.split(flat, tensors))}
    with private_service(shared_memory) as service:
        part = service.create(
            "model",
            {name: np.zeros_like(each) for name, each in gradients.items()},
            optimizer={"type": "adamw", **OPTIONS},
            durability="commit",
            manual_commits=True,
        )
        buffer = part.buffer()
        buffer.flat[:] = flat
        return [
            steady_ms(elements, lambda: part.step(gradients, pull=True)),
            steady_ms(elements, lambda: part.step(buffer, pull=True)),
        ]


def time_route(route: tuple, sizes: list[int]) -> list[float]:
    with service_peer.parameter_server(route) as start:
        return [steady_ms(size, start(gradient_of(size), OPTIONS)) for size in sizes]


def in_new_process(environment: dict[str, str], function: Callable, *arguments: object) -> Any:
    """A process can join torch.distributed.rpc only once."""
    with (
        mock.patch.dict(os.environ, environment),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        return process.submit(function, *arguments).result()


def time_peer(routes: dict[str, tuple], sizes: list[int]) -> list[list[Figure]]:
    """For each size and allocator, the best route's time."""
    best: list[list[Figure]] = [[] for _ in sizes]
    for allocator, environment in ALLOCATORS.items():
        times = {
            name: in_new_process(environment, time_route, route, sizes)
            for name, route in routes.items()
        }
        for index, figures in enumerate(best):
            value, name = min((of_route[index], name) for name, of_route in times.items())
            figures.append(Figure(f"torch.distributed.rpc ({name}{allocator})", value))
    return best


def compare(case: str, ours: float, peers: list[Figure], target: float) -> None:
    stock, tuned = peers
    report.compare(case, Figure("Weighpoint", ours), stock, target)
    report.compare(
        "    and with the peer's allocator tuned", Figure("Weighpoint", ours), tuned, target
    )


def over_tcp() -> None:
    (peers,) = time_peer(service_peer.OVER_TCP, [LARGE])
    ours, _ = time_product(LARGE, shared_memory=False)
    compare("push 32M fp32 gradients, step and pull, over TCP", ours, peers, 1.5)
    with service_peer.bare_socket(4 * LARGE) as echo:
        report.note(str(Figure("a bare socket, with no step:", steady_ms(LARGE, echo))))


def on_one_host() -> None:
    sizes = [LARGE, SMALL]
    routes = service_peer.ON_ONE_HOST | service_peer.OVER_TCP
    for size, peers in zip(sizes, time_peer(routes, sizes), strict=True):
        ours, buffered = time_product(size)
        compare(f"push {size:,} fp32 gradients, step and pull, on one host", ours, peers, 4)
        report.note(str(Figure("from a buffer:", buffered)))


def many_tensors() -> None:
    (from_arrays, many), (_, one) = time_product(LARGE, MANY), time_product(LARGE)
    case = "a step on 32M parameters, from a buffer"
    report.compare(case, Figure("10,000 tensors", many), Figure("one tensor", one), 1 / 1.5)
    report.note(str(Figure("from 10,000 ordinary arrays:", from_arrays)))


def scrape(url: str, stop: threading.Event) -> None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while not stop.wait(0.1):
        opener.open(url).read()


@contextlib.contextmanager
def small_step(is_scraped: bool) -> Iterator[Callable[[], object]]:
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        words = ["weighpoint", "serve", f"--data={folder}", "--listen=127.0.0.1:0"]
        words += ["--metrics=127.0.0.1:0"] * is_scraped
        process = stack.enter_context(
            subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        )
        stack.callback(process.terminate)
        assert process.stdout
        addresses = (line.split()[-1] for line in process.stdout)
        if is_scraped:
            stop = threading.Event()
            scraper = threading.Thread(target=scrape, args=(next(addresses), stop))
            scraper.start()
            stack.callback(scraper.join)
            stack.callback(stop.set)
        service = stack.enter_context(weighpoint.connect(next(addresses)))
        tensors = {"w": gradient_of(SMALL)}
        part = service.create("model", tensors, {"type": "adamw", **OPTIONS}, durability="commit")
        yield functools.partial(part.step, tensors, pull=True)


def with_metrics() -> None:
    with small_step(is_scraped=True) as scraped, small_step(is_scraped=False) as plain:
        ours, beside = report.median_ms(scraped, plain, repeats=8000, pause=0)
    case = f"a step on {SMALL:,} parameters"
    report.compare(
        case, Figure("scraped 10 times a second", ours), Figure("no metrics", beside), 0.95
    )


CASES = {"tcp": over_tcp, "host": on_one_host, "tensors": many_tensors, "metrics": with_metrics}


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("./run bench service", description=__doc__)
    parser.add_argument("cases", nargs="*", choices=list(CASES), help="by default all")
    for name in parser.parse_args(arguments).cases or CASES:
        CASES[name]()
