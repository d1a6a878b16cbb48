"""The service through each interface, on inputs that nothing was tuned to, beside the fastest peer.

steps: push fp32 gradients from separate arrays, step AdamW and pull, on one host. The peer of the C
library and of Python is torch.distributed.rpc, tuned, with all tensors in one. That of
weighpoint.torch is PyTorch's fused AdamW in the same process, and that of grpcio's stubs a grpcio
server that sends the same bytes back. clients: 64 threads step at once. start: from no server to
the end of a first step. files: `weighpoint import` and `export` from start to exit, beside
safetensors' load_file, save_file and an fsync in a process that is running.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

import weighpoint
import weighpoint.torch
from tests.benchmarks import interfaces_grpc, report, service_peer
from tests.benchmarks.report import Figure
from tests.benchmarks.service import (
    OPTIONS,
    SMALL,
    TUNED,
    gradient_of,
    in_new_process,
    private_service,
    steady_ms,
)

Arrays = dict[str, np.ndarray]

MODELS = {
    "3 small tensors": [(37, 27), (27,), (1,)],
    "146 odd tensors": [(50_257, 101), (333, 101), *[(101, 303), (303,), (407, 101)] * 48],
    "one huge tensor": [(8191, 8209)],
    "20,000 tiny tensors": [(7, 5), (13,)] * 10_000,
}
ROUTES = service_peer.ON_ONE_HOST
CLIENTS, CLIENT_ELEMENTS, CLIENT_STEPS = 64, 10_007, 40
C_CLIENT = Path(os.environ["WEIGHPOINT_BIN"], "tests/benchmarks/interfaces_step")


def elements_of(model: str) -> int:
    return sum(int(np.prod(shape)) for shape in MODELS[model])


def arrays_of(model: str) -> Arrays:
    random = np.random.default_rng(0)
    return {f"t{i}": random.random(shape, np.float32) for i, shape in enumerate(MODELS[model])}


def create(service: weighpoint.Service, name: str, arrays: Arrays) -> weighpoint.Component:
    optimizer = {"type": "adamw", **OPTIONS}
    return service.create(name, arrays, optimizer, durability="commit", manual_commits=True)


def time_rpc_steps(route: tuple) -> dict[str, float]:
    with service_peer.parameter_server(route) as start:
        sizes = {model: elements_of(model) for model in MODELS}
        return {model: steady_ms(n, start(gradient_of(n), OPTIONS)) for model, n in sizes.items()}


def time_optimizers(service: weighpoint.Service, elements: int, arrays: Arrays) -> list[float]:
    parameters = [torch.tensor(each, requires_grad=True) for each in arrays.values()]
    for each, gradient in zip(parameters, arrays.values(), strict=True):
        each.grad = torch.from_numpy(gradient)
    optimizer = weighpoint.torch.AdamW(parameters, service=service, name="torch", **OPTIONS)
    ours = steady_ms(elements, optimizer.step)
    optimizer.close(commit=False)
    service.delete("torch")
    return [ours, steady_ms(elements, torch.optim.AdamW(parameters, fused=True, **OPTIONS).step)]


def steps_of(model: str, service: weighpoint.Service, rpc: Figure) -> None:
    elements = elements_of(model)
    arrays, flat = arrays_of(model), gradient_of(elements)
    part = create(service, "model", arrays)
    python = steady_ms(elements, lambda: part.step(arrays, pull=True))
    words = [C_CLIENT, service.address, part.name, "200" if elements <= SMALL else "9"]
    library = float(subprocess.check_output(words))
    with interfaces_grpc.stepping(service.address, part.name, flat) as step:
        stubs = steady_ms(elements, step)
    service.delete(part.name)
    with interfaces_grpc.echoing(flat) as call:
        echo = steady_ms(elements, call)
    served, fused = time_optimizers(service, elements, arrays)
    case = f"a step on {model}, {elements:,} parameters"
    report.compare(case, Figure("the C library", library), rpc, 1)
    report.compare(case, Figure("Python", python), rpc, 1)
    report.compare(case, Figure("grpcio", stubs), Figure("an echo, with no step", echo), 1)
    report.compare(case, Figure("weighpoint.torch", served), Figure("fused AdamW", fused), 1)


def steps() -> None:
    peers = {name: in_new_process(TUNED, time_rpc_steps, route) for name, route in ROUTES.items()}
    for model in MODELS:
        best, name = min((times[model], name) for name, times in peers.items())
        with private_service(shared_memory=True) as service:
            steps_of(model, service, Figure(f"torch.distributed.rpc ({name})", best))


def steps_a_second(calls: list[Callable[[], object]]) -> float:
    def loop(call: Callable[[], object]) -> None:
        for _ in range(CLIENT_STEPS):
            call()

    with ThreadPoolExecutor(len(calls)) as threads:
        (taken,) = report.median_ms(lambda: list(threads.map(loop, calls)), repeats=1)
    return len(calls) * CLIENT_STEPS / taken * 1e3


def rpc_clients(route: tuple) -> float:
    with service_peer.parameter_server(route) as start:
        return steps_a_second([start(gradient_of(CLIENT_ELEMENTS), OPTIONS)] * CLIENTS)


def clients() -> None:
    peer = max(in_new_process(TUNED, rpc_clients, each) for each in ROUTES.values())
    arrays = {"w": gradient_of(CLIENT_ELEMENTS)}
    with private_service(shared_memory=True) as service:
        parts = [
            create(weighpoint.connect(service.address), str(i), arrays) for i in range(CLIENTS)
        ]
        ours = steps_a_second([lambda part=part: part.step(arrays, pull=True) for part in parts])
    report.compare(
        f"{CLIENTS} clients, each with a connection and {CLIENT_ELEMENTS:,} parameters",
        Figure("Python", ours, "steps/s"),
        Figure("torch.distributed.rpc, on one connection", peer, "steps/s"),
        1,
    )


def rpc_start_ms() -> float:
    began = time.perf_counter()
    with service_peer.parameter_server(service_peer.OVER_TCP["uv"]) as start:
        start(gradient_of(CLIENT_ELEMENTS), OPTIONS)()
        return 1e3 * (time.perf_counter() - began)


def start() -> None:
    arrays, began = {"w": gradient_of(CLIENT_ELEMENTS)}, time.perf_counter()
    with private_service(shared_memory=True) as service:
        create(service, "model", arrays).step(arrays, pull=True)
        ours = Figure("Python", 1e3 * (time.perf_counter() - began))
    peer = Figure("torch.distributed.rpc", in_new_process(TUNED, rpc_start_ms))
    report.compare("from no server to the end of a first step", ours, peer, 1)


def time_files(folder: Path, service: weighpoint.Service, source: Path) -> list[float]:
    """Of import, export and the peer. Each has a new target, and what they leave is removed."""

    def timed(call: Callable[[], object]) -> float:
        began = time.perf_counter()
        call()
        return 1e3 * (time.perf_counter() - began)

    def command(*words: object) -> float:
        line = ["weighpoint", *map(str, words), "--service", service.address]
        return timed(lambda: subprocess.run(line, check=True, capture_output=True))

    def copy() -> None:
        save_file(load_file(source), folder / "copy.safetensors")
        with (folder / "copy.safetensors").open("rb") as file:
            os.fsync(file.fileno())

    folder.mkdir()
    times = [command("import", source, "model"), command("export", "model", folder), timed(copy)]
    service.delete("model")
    shutil.rmtree(folder)
    return times


def files() -> None:
    for model in MODELS:
        with tempfile.TemporaryDirectory() as name, private_service(shared_memory=True) as service:
            source = Path(name, "source.safetensors")
            save_file({key: torch.from_numpy(v) for key, v in arrays_of(model).items()}, source)
            os.sync()
            rounds = [time_files(Path(name, "out"), service, source) for _ in range(3)]
        *ours, peer = np.median(rounds, axis=0)
        for command, taken in zip(("import", "export"), ours, strict=True):
            case = f"a file of {model}, {4e-6 * elements_of(model):.3g} MB"
            report.compare(case, Figure(command, taken), Figure("safetensors", peer), 1)


CASES = {"steps": steps, "clients": clients, "start": start, "files": files}


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("./run bench interfaces", description=__doc__)
    parser.add_argument("cases", nargs="*", choices=list(CASES), help="by default all")
    for name in parser.parse_args(arguments).cases or CASES:
        CASES[name]()
