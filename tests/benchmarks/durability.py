"""What durability costs: commits, durable steps and restarts, beside PyTorch and the disk."""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch.distributed import checkpoint

import weighpoint
from tests.benchmarks import report, service_peer
from tests.benchmarks.report import Figure
from tests.benchmarks.service import OPTIONS, gradient_of

ADAMW = {"type": "adamw", **OPTIONS}
LARGE, MEDIUM = 128_000_000, 32_000_000
DURABLE_STEPS = 18  # the log is replaced by a commit after every six
ROUNDS = 3
FIRST_COMMIT_SECONDS = 12  # by then the service has given back all memory that it does not keep


def elapsed_ms(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1e3 * (time.perf_counter() - start)


def stepping(
    service: weighpoint.Service, elements: int, **settings: object
) -> tuple[weighpoint.Component, weighpoint.Buffer]:
    part = service.create("model", {"w": np.zeros(elements, np.float32)}, ADAMW, **settings)
    gradient = part.buffer()
    gradient.flat[:] = gradient_of(elements)
    part.step(gradient)
    return part, gradient


def async_save_ms(folder: Path) -> float:
    """Until async_save has copied the state and lets the loop go on."""
    state = {name: torch.randn(LARGE) for name in ("weights", "exp_avg", "exp_avg_sq")}
    waits, saves = [], []
    warnings.filterwarnings("ignore", module="torch.distributed")

    def save() -> None:
        saves.append(checkpoint.async_save(state, checkpoint_id=folder, no_dist=True))

    for _ in range(ROUNDS):
        waits.append(elapsed_ms(save))
        saves[-1].result()
    return statistics.median(waits)


def commit(folder: Path) -> None:
    with weighpoint.connect(folder / "store") as service:
        part, gradient = stepping(service, LARGE, durability="commit", manual_commits=True)
        time.sleep(FIRST_COMMIT_SECONDS)
        (usual,) = report.median_ms(lambda: part.step(gradient), pause=0)
        waits, meanwhile = [], []
        for _ in range(ROUNDS):
            # The step that asks for the commit, and the next, which may not overwrite its state.
            both = elapsed_ms(lambda: (part.step(gradient, commit=True), part.step(gradient)))
            waits.append(both - 2 * usual)
            committed = part.version - 1
            while part.describe().durable_version < committed:
                meanwhile.append(elapsed_ms(lambda: part.step(gradient)))
    peer = Figure("torch.distributed.checkpoint.async_save", async_save_ms(folder / "peer"))
    case = "the wait for a commit of 128M parameters to begin"
    report.compare(case, Figure("Weighpoint", max(waits)), peer, 4)
    report.note(f"That is the longest of {', '.join(f'{wait:.0f}' for wait in waits)} ms.")
    report.note(
        f"Steps take {usual:.0f} ms, and {statistics.mean(meanwhile):.0f} while it is written."
    )


def saving_peer_ms(path: Path) -> float:
    with service_peer.parameter_server(service_peer.OVER_TCP["uv"]) as start:
        step = start(gradient_of(MEDIUM), OPTIONS)
        return report.median_ms(lambda: (step(), service_peer.save(path)), repeats=5, pause=0)[0]


def durable_step(folder: Path) -> None:
    with weighpoint.connect(folder / "store", shared_memory=False) as service:
        part, gradient = stepping(service, MEDIUM)
        times = [elapsed_ms(lambda: part.step(gradient, pull=True)) for _ in range(DURABLE_STEPS)]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        peer = process.submit(saving_peer_ms, folder / "peer.pt").result()
    report.compare(
        f"a durable step on 32M parameters over TCP, the mean of {DURABLE_STEPS}",
        Figure("Weighpoint", statistics.mean(times)),
        Figure("torch.distributed.rpc, torch.save and fsync", peer),
        2,
    )


def evict(files: list[Path]) -> None:
    for path in files:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read(files: list[Path]) -> None:
    room = bytearray(4 << 20)
    for path in files:
        with path.open("rb", buffering=0) as file:
            while file.readinto(room):
                pass


def restart(folder: Path) -> None:
    store = folder / "store"
    with weighpoint.connect(store) as service:
        stepping(service, LARGE, durability="commit", manual_commits=True)[0].commit()
    gradient = {"w": gradient_of(LARGE)}

    def one_round() -> tuple[float, float]:
        files = [path for path in store.rglob("*") if path.is_file()]
        evict(files)
        disk = elapsed_ms(lambda: read(files))
        evict(files)
        with contextlib.ExitStack() as stack:
            ours = elapsed_ms(
                lambda: stack.enter_context(weighpoint.connect(store)).open("model").step(gradient)
            )
        return ours, disk

    ours, disk = zip(*(one_round() for _ in range(ROUNDS)), strict=True)
    report.compare(
        "from a start to the end of the first step, on 1.5 GB that are not cached",
        Figure("Weighpoint", statistics.median(ours)),
        Figure("reading the files", statistics.median(disk)),
        0.5,
    )
    rounds = ", ".join(f"{a:.0f} and {b:.0f}" for a, b in zip(ours, disk, strict=True))
    report.note(f"Those are the medians of {rounds} ms.")


def copy(source: Path, target: Path) -> None:
    room = bytearray(4 << 20)
    with source.open("rb", buffering=0) as reader, target.open("wb", buffering=0) as writer:
        while size := reader.readinto(room):
            writer.write(memoryview(room)[:size])
        os.fsync(writer.fileno())


def disk_copy_ms(folder: Path, size: int) -> float:
    """Reading that much from the disk, and writing it there."""
    source, target = folder / "source", folder / "target"
    block = np.random.default_rng(0).bytes(size // 256)
    with source.open("wb") as file:
        file.writelines([block] * 256)
        file.flush()
        os.fsync(file.fileno())
    evict([source])
    return elapsed_ms(lambda: copy(source, target))


def larger_than_memory(folder: Path) -> None:
    with weighpoint.connect(folder / "store", memory="64M") as service:
        part, gradient = stepping(service, LARGE, durability="commit", manual_commits=True)
        ours = statistics.median(elapsed_ms(lambda: part.step(gradient)) for _ in range(ROUNDS))
    report.compare(
        "a step on 1.5 GB of state with --memory 64M",
        Figure("Weighpoint", ours),
        Figure("copying a file of that size, with fsync", disk_copy_ms(folder, 12 * LARGE)),
    )


CASES = {"commit": commit, "step": durable_step, "restart": restart, "memory": larger_than_memory}


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("./run bench durability", description=__doc__)
    parser.add_argument("cases", nargs="*", choices=list(CASES), help="by default all")
    parser.add_argument("--folder", help="on the disk to measure; by default the temporary one")
    options = parser.parse_args(arguments)
    for name in options.cases or CASES:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            CASES[name](Path(folder))
