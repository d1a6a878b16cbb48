"""What a case runs on: the GPU, or in a rehearsal what stands in for it."""

import argparse
import contextlib
import ctypes
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from tests.benchmarks import report

EMULATOR = "tests/kernels/cuda/emulator"

# Dense bf16 with fp32 sums, by NVIDIA's data sheets. The first that is part of the name counts.
PEAK_TFLOPS = {
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H200 NVL": 835,
    "H100": 989,
    "H200": 989,
    "A100": 312,
}


class Failure(Exception):
    """A case could not be finished."""


class Meter:
    """The whole GPU as its driver's NVML sees it, alike for every side of a comparison."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libnvidia-ml.so.1")
        self._device = ctypes.c_void_p()
        name = f"GPU-{torch.cuda.get_device_properties(0).uuid}".encode()
        self._call("nvmlInit_v2")
        self._call("nvmlDeviceGetHandleByUUID", name, ctypes.byref(self._device))
        self.used_bytes(), self.idle_share()  # a slice of a GPU does not tell them

    def _call(self, function: str, *arguments: object) -> None:
        if code := getattr(self._library, function)(*arguments):
            raise OSError(f"{function} gave error {code}")

    def used_bytes(self) -> int:
        total_free_used = (ctypes.c_ulonglong * 3)()
        self._call("nvmlDeviceGetMemoryInfo", self._device, total_free_used)
        return int(total_free_used[2])

    def idle_share(self) -> float:
        """Of the last sampling period, which is a second at most, the part with no kernel."""
        kernels_memory = (ctypes.c_uint * 2)()
        self._call("nvmlDeviceGetUtilizationRates", self._device, kernels_memory)
        return 1 - int(kernels_memory[0]) / 100


@dataclass
class Rig:
    options: argparse.Namespace
    folder: Path
    environment: dict[str, str]
    program: str = "weighpoint"
    has_cuda: bool = True  # for Weighpoint, which in a rehearsal may have the emulator
    torch_device: str = "cuda"
    meter: Meter | None = None
    peak_tflops: float | None = None

    @property
    def rehearses(self) -> bool:
        return bool(self.options.rehearse)


def built(name: str) -> Path:
    return Path(os.environ["WEIGHPOINT_BIN"], name)


def _set_up_rehearsal(rig: Rig) -> None:
    rig.torch_device = "cpu"
    rig.has_cuda = built(f"{EMULATOR}/weighpoint").exists()
    if rig.has_cuda:
        rig.program = str(built(f"{EMULATOR}/weighpoint"))
        rig.environment["WEIGHPOINT_CUDA_LIBRARIES"] = str(built(EMULATOR))


def _set_up_gpu(rig: Rig) -> None:
    name = torch.cuda.get_device_name()
    known = next((peak for part, peak in PEAK_TFLOPS.items() if part in name), None)
    rig.peak_tflops = rig.options.peak_tflops or known
    try:
        rig.meter = Meter()
    except OSError as cause:
        report.note(f"memory and idle time are not measured: {cause}")


@contextlib.contextmanager
def open_rig(options: argparse.Namespace) -> Iterator[Rig]:
    with tempfile.TemporaryDirectory(dir=options.scratch, ignore_cleanup_errors=True) as folder:
        rig = Rig(options, Path(folder).resolve(), dict(os.environ))
        (_set_up_rehearsal if options.rehearse else _set_up_gpu)(rig)
        yield rig
