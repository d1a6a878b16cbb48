"""A rank whose library has the CUDA emulator for its GPU, while PyTorch stays on the CPU."""

import ctypes
import importlib
import os
from pathlib import Path

import torch

from tests.kernels.cuda.emulator.emulation import EMULATOR
from tests.services import forks


def open_gpu_memory():
    """The emulator shuts a thread out of it by one of the CPU's protection keys."""
    if " ospke" in Path("/proc/cpuinfo").read_text():
        for key in range(1, 16):
            ctypes.CDLL(None).pkey_set(key, 0)


def run_rank(folder, words, variables):
    """For a forked process, which it changes for good. Its messages go to the file `told`."""
    from weighpoint import _c as client
    from weighpoint.torch import _cuda
    from weighpoint.torch.pipeline import _c, _callbacks, _parcels

    os.environ.update(variables)
    os.dup2(os.open(folder / "told", os.O_WRONLY | os.O_APPEND | os.O_CREAT), 2)
    path = Path(os.environ["WEIGHPOINT_BIN"], EMULATOR, "libweighpoint_rank.so")
    library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)  # for the stand-in for NCCL
    library.emulator_is_on_gpu.restype = ctypes.c_bool
    client._load = lambda *_: library
    importlib.reload(_c)

    def tensor_at(address, count, dtype):
        size = ctypes.c_size_t(count * dtype.itemsize)
        assert library.emulator_is_on_gpu(ctypes.c_void_p(address), size)
        open_gpu_memory()
        return _parcels.tensor_at(address, count, dtype)

    def start(self, description):
        plain_start(self, description)
        self.table.gpus = int(variables["WEIGHPOINT_EMULATOR_GPUS"])

    plain_start, _callbacks.CallbackTable.__init__ = _callbacks.CallbackTable.__init__, start
    _callbacks.place_of = lambda _: (torch.float32, torch.device("cpu"))
    _cuda.tensor_at, _cuda.try_to_pin = tensor_at, lambda *_: False
    torch.set_num_threads(1)
    forks.run_rank(folder, words)
