"""A service's step with bf16 in and out through shared memory, on the GPU and on the processor."""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator

import numpy as np

import weighpoint
from tests.benchmarks import report
from tests.benchmarks.gpu.rig import Failure, Rig
from tests.benchmarks.report import Figure

RESIDENT = ("--device", "cuda")
PLACES = {"state on the GPU": RESIDENT, "state streamed": (*RESIDENT, "--device-memory", "0")}
CASES = {"adamw": ["state on the GPU"], "muon": list(PLACES)}


@contextlib.contextmanager
def serve(rig: Rig, options: tuple[str, ...]) -> Iterator[weighpoint.Service]:
    with tempfile.TemporaryDirectory(dir=rig.folder) as store:
        command = [rig.program, "serve", "--data", store, "--listen", "127.0.0.1:0", "--private"]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            [*command, *options], env=rig.environment, stdout=pipe, stderr=pipe, text=True
        ) as process:
            try:
                assert process.stdout
                if not (line := process.stdout.readline()):
                    raise Failure(process.communicate()[1])
                with weighpoint.connect(line.split()[-1], timeout=300) as service:
                    yield service
            finally:
                process.kill()


def step_ms(rig: Rig, optimizer: str, options: tuple[str, ...]) -> float:
    """For the hidden matrices of GPT-2 124M."""
    layers, width = (1, 8) if rig.rehearses else (12, 768)
    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)] * layers
    draw = np.random.default_rng(0)
    weights = {f"w{i}": draw.standard_normal(each, np.float32) for i, each in enumerate(shapes)}
    with serve(rig, options) as service:
        part = service.create(
            "model", weights, {"type": optimizer}, durability="commit", manual_commits=True
        )
        gradient = part.buffer("bf16")
        noise = draw.standard_normal(gradient.flat.size, np.float32)
        gradient.flat.view(np.uint16)[:] = noise.view(np.uint32) >> 16
        wanted = weighpoint.Pull(dtype="bf16")
        return report.median_ms(lambda: part.step(gradient, pull=wanted), repeats=5)[0]


def compare(rig: Rig) -> None:
    for optimizer, places in CASES.items():
        host = Figure("--device cpu", step_ms(rig, optimizer, ()))
        if not rig.has_cuda:
            report.note(f"{host}; the other side needs a GPU or the emulator")
            continue
        for place in places:
            own = Figure("--device cuda", step_ms(rig, optimizer, PLACES[place]))
            report.compare(f"a step of {optimizer} for 85M parameters, {place}", own, host)
