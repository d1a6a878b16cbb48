"""A served feed-forward expert of width 1024, beside hivemind's server and beside no server.

Clients and server share this machine. In training, every batch of Backward calls is an Adam step.
Both servers compute the forward again for it, and so does the local module, which gets all clients'
rows as one batch. Every process has the malloc settings of Weighpoint's Python workers.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch import Tensor

from tests.benchmarks import report
from tests.benchmarks.report import Figure
from tests.benchmarks.serving_load import MAX_BATCH, WIDTH, Expert, samples_per_second
from weighpoint.torch import RemoteModule
from weighpoint.torch.pipeline import Served

MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}
Case = tuple[int, int, bool, float]  # clients, rows of each, whether they train, seconds


def served() -> Served:
    return Served(Expert(), torch.zeros(1, WIDTH))


def measure_weighpoint(cases: list[Case]) -> list[float]:
    program = Path(os.environ["WEIGHPOINT_BIN"], "services/cli/weighpoint")
    with tempfile.TemporaryDirectory() as folder:
        job = f"out={folder}", f"model.task={__file__}:served", "optimizer.type=adam"
        options = "--serve", "--listen=127.0.0.1:0", f"--max-batch={MAX_BATCH}"
        command = program, "worker", *job, "device=cpu", "precision=fp32", *options
        paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | paths) as server:
            assert server.stdout
            try:
                address = server.stdout.readline().split()[-1].decode()
                return [
                    samples_per_second(
                        [RemoteModule(address).train(trains)] * n, rows, trains, time
                    )
                    for n, rows, trains, time in cases
                ]
            finally:
                server.terminate()


def measure_hivemind(cases: list[Case]) -> list[float]:
    command = [sys.executable, "-m", "tests.benchmarks.serving_hivemind"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout
        address = server.stdout.readline().decode().strip()
        assert address, "hivemind's server has not started"
        return list(json.loads(subprocess.check_output([*command, address, json.dumps(cases)])))


def measure_locally(cases: list[Case]) -> list[float]:
    expert = Expert()
    optimizer = torch.optim.Adam(expert.parameters(), fused=True)

    def call(inputs: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            optimizer.step()
            optimizer.zero_grad()
            with torch.no_grad():
                expert(inputs)
        outputs: Tensor = expert(inputs)
        return outputs

    return [samples_per_second([call], n * rows, *rest) for n, rows, *rest in cases]  # type: ignore[arg-type]


def run(arguments: list[str]) -> None:
    if not MALLOC.items() <= os.environ.items():
        command = sys.executable, "-c", f"import {__name__} as m; m.run({arguments!r})"
        subprocess.run(command, env=os.environ | MALLOC, check=True)
        return
    parser = argparse.ArgumentParser(prog="./run bench serving", description=__doc__)
    parser.add_argument("--clients", type=int, default=64, help="threads (64)")
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 16], help="of a call (1 16)")
    parser.add_argument("--seconds", type=float, default=2, help="for each figure (2)")
    options = parser.parse_args(arguments)
    cases = [
        (options.clients, rows, trains, options.seconds)
        for trains in (False, True)
        for rows in options.rows
    ]
    peers = {"the local module": (measure_locally(cases), 0.8)}
    torch.set_num_threads(1)
    ours = measure_weighpoint(cases)
    if importlib.util.find_spec("hivemind"):
        peers["hivemind"] = measure_hivemind(cases), 2
    else:
        report.note("hivemind is not installed, and is left out")
    for index, (clients, rows, trains, _) in enumerate(cases):
        case = f"{'training' if trains else 'forward'}, {clients} clients with {rows} rows each"
        for name, (rates, target) in peers.items():
            theirs = Figure(name, rates[index], "samples/s")
            report.compare(case, Figure("Weighpoint", ours[index], "samples/s"), theirs, target)
