"""Loading a component from a peer on this machine, beside the same bytes over a raw socket.

The loader is an empty service. It is timed from the call until another thread's first pull has
answered, which includes checksums on both sides, and until the call returns with the store synced.
The socket is TCP on loopback between two processes, into fresh memory on huge pages. It is timed
alone, and with a write and an fsync after it. hivemind, if it is installed, loads as many bytes
into memory, once, over its own encrypted link.
"""

import argparse
import importlib.util
import mmap
import multiprocessing
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import weighpoint
from tests.benchmarks import report
from tests.benchmarks.report import Figure

BYTES_PER_PARAMETER = 12  # AdamW's weight and two moments


def send(port: int, size: int) -> None:
    data = np.ones(size, np.uint8)
    with socket.create_connection(("127.0.0.1", port)) as link:
        while link.recv(1):
            link.sendall(data.data)


def time_socket(link: socket.socket, size: int) -> tuple[float, float]:
    """Until the bytes are in memory, and until they are on the disk too."""
    with tempfile.TemporaryFile() as file:
        start = time.perf_counter()
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        memory.madvise(mmap.MADV_HUGEPAGE)
        link.sendall(b"!")
        view, done = memoryview(memory), 0
        while done < size:
            done += link.recv_into(view[done:])
        received = time.perf_counter() - start
        file.write(view)
        file.flush()
        os.fsync(file.fileno())
        return received, time.perf_counter() - start


def time_load(donor: str) -> tuple[float, float]:
    """Until it can be read, and until it is on the disk too."""
    with (
        tempfile.TemporaryDirectory() as folder,
        weighpoint.connect(folder) as loader,
        ThreadPoolExecutor(1) as thread,
    ):
        start = time.perf_counter()
        load = thread.submit(loader.load_from_peers, "model", [donor])
        while not load.done() and not loader.list():
            time.sleep(0.01)
        loader.open("model").pull(names=["bias"])
        readable = time.perf_counter() - start
        load.result()
        return readable, time.perf_counter() - start


def fill(donor: weighpoint.Service, parameters: int) -> None:
    """It takes a step, since moments that are all zeros would cost the disk nothing."""
    weights = {"weight": np.ones(parameters - 1, np.float32), "bias": np.ones(1, np.float32)}
    options = {"type": "adamw"}
    donor.create("model", weights, options, durability="commit", manual_commits=True).step(weights)


def compare_with_hivemind(ours: Figure, size: int) -> None:
    if not importlib.util.find_spec("hivemind"):
        report.note("hivemind is not installed, and is left out")
        return
    command = [sys.executable, "-m", "tests.benchmarks.peers_hivemind", str(size)]
    seconds = float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    theirs = Figure("hivemind", size / 1e9 / seconds, "GB/s")
    report.compare("until it can be read, beside load_state_from_peers", ours, theirs, target=5)


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="./run bench peers", description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1.5, help="of state (1.5)")
    parser.add_argument("--repeats", type=int, default=3, help="timed rounds (3)")
    options = parser.parse_args(arguments)
    parameters = int(options.gigabytes * 1e9 / BYTES_PER_PARAMETER)
    size = parameters * BYTES_PER_PARAMETER
    with (
        tempfile.TemporaryDirectory() as folder,
        weighpoint.connect(folder) as donor,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        port = listener.getsockname()[1]
        sender = multiprocessing.get_context("spawn").Process(target=send, args=(port, size))
        sender.start()
        fill(donor, parameters)
        with listener.accept()[0] as link:
            rounds = [
                (*time_load(donor.address), *time_socket(link, size))
                for _ in range(options.repeats)
            ]
        sender.join()
    readable, stored, received, synced = (
        size / 1e9 / statistics.median(each) for each in zip(*rounds, strict=True)
    )
    report.compare(
        f"loading {size / 1e9:.3g} GB from a peer, until it can be read",
        Figure("Weighpoint", readable, "GB/s"),
        Figure("a raw socket", received, "GB/s"),
        target=0.6,
    )
    report.compare(
        "the same, until it is on the disk",
        Figure("Weighpoint", stored, "GB/s"),
        Figure("a raw socket, write and fsync", synced, "GB/s"),
    )
    compare_with_hivemind(Figure("Weighpoint", readable, "GB/s"), size)
