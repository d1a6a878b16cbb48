"""A served feed-forward expert of width 1024, beside hivemind's server and beside no server.

Clients and server share this machine. In training, every batch of Backward calls is an Adam step.
Each server runs with a least batch of one row and with one of all clients' rows, and its better
figure counts. The local module gets all clients' rows as one batch. Every process has the malloc
settings of Weighpoint's Python workers.
"""

import argparse
import importlib.util
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from tests.benchmarks import report
from tests.benchmarks.report import Figure
from tests.benchmarks.serving_load import MAX_BATCH, WIDTH, Case, Expert, samples_per_second
from weighpoint.torch import RemoteModule
from weighpoint.torch.pipeline import Served

MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}


def served() -> Served:
    return Served(Expert(), torch.zeros(1, WIDTH))


@contextmanager
def serving(least_batch: int) -> Iterator[RemoteModule]:
    program = Path(os.environ["WEIGHPOINT_BIN"], "services/cli/weighpoint")
    with tempfile.TemporaryDirectory() as folder:
        job = f"out={folder}", f"model.task={__file__}:served", "optimizer.type=adam"
        batches = f"--min-batch={least_batch}", f"--max-batch={MAX_BATCH}", "--batch-wait=1"
        options = "--serve", "--listen=127.0.0.1:0", *batches
        command = program, "worker", *job, "device=cpu", "precision=fp32", *options
        paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | paths) as server:
            assert server.stdout
            try:
                yield RemoteModule(server.stdout.readline().split()[-1].decode())
            finally:
                server.terminate()


def measure_weighpoint(cases: list[Case]) -> dict[Case, float]:
    rates = {}
    for least_batch in {case.least_batch for case in cases}:
        with serving(least_batch) as remote:
            for case in cases:
                if case.least_batch == least_batch:
                    rates[case] = samples_per_second(remote.train(case.trains), case)
    return rates


def measure_hivemind(cases: list[Case]) -> dict[Case, float]:
    command = [sys.executable, "-m", "tests.benchmarks.serving_hivemind", json.dumps(cases)]
    pipe = subprocess.PIPE
    for patience_seconds in 15, 30, 120:  # its server sometimes hangs as it starts
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, process_group=0) as server:
            assert server.stdout
            if not select.select([server.stdout], [], [], patience_seconds)[0]:
                os.killpg(server.pid, signal.SIGKILL)
            elif address := server.stdout.readline().decode().strip():
                rates = json.loads(subprocess.check_output([*command, address]))
                return dict(zip(cases, rates, strict=True))
    raise RuntimeError("hivemind's server has not started")


def measure_locally(case: Case) -> float:
    expert = Expert()
    optimizer = torch.optim.Adam(expert.parameters(), fused=True)

    def call(inputs: Tensor) -> Tensor:
        if case.trains:
            optimizer.step()
            optimizer.zero_grad()
        outputs: Tensor = expert(inputs)
        return outputs

    return samples_per_second(call, case._replace(clients=1, rows=case.clients * case.rows))


def with_least_batches(case: Case) -> list[Case]:
    all_calls = case.clients * case.rows
    return [case, case._replace(least_batch=all_calls)] if 1 < all_calls <= MAX_BATCH else [case]


def best_of(name: str, rates: dict[Case, float], case: Case) -> Figure:
    found = {each.least_batch: rates[each] for each in with_least_batches(case)}
    report.note(", ".join(f"{name} from {least} rows: {rate:.0f}" for least, rate in found.items()))
    return Figure(name, max(found.values()), "samples/s")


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
        Case(options.clients, rows, trains, options.seconds, least_batch=1)
        for trains in (False, True)
        for rows in options.rows
    ]
    local = {case: Figure("the local module", measure_locally(case), "samples/s") for case in cases}
    torch.set_num_threads(1)
    variants = [each for case in cases for each in with_least_batches(case)]
    ours = measure_weighpoint(variants)
    theirs = measure_hivemind(variants) if importlib.util.find_spec("hivemind") else None
    if not theirs:
        report.note("hivemind is not installed, and is left out")
    for case in cases:
        kind = "training" if case.trains else "forward"
        title = f"{kind}, {case.clients} clients with {case.rows} rows each"
        best = best_of("Weighpoint", ours, case)
        report.compare(title, best, local[case], None if theirs else 0.8)
        if theirs:
            report.compare(title, best, best_of("hivemind", theirs, case), 2)
