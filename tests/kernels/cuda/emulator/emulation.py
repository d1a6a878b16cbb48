"""Runs the `weighpoint` program on the CUDA emulator."""

from collections import Counter
from pathlib import Path

import pytest

EMULATOR = "tests/kernels/cuda/emulator"


class Emulation:
    """Points the variables of the processes that a test starts at the emulator."""

    def __init__(self, binaries, folder, monkeypatch):
        self.program = Path(binaries, EMULATOR, "weighpoint")
        if not self.program.exists():
            pytest.skip("the build has no CUDA Toolkit, and so no emulator")
        self._monkeypatch = monkeypatch
        self._traces = folder / "emulator"
        self._traces.mkdir()
        monkeypatch.setenv("WEIGHPOINT_CUDA_LIBRARIES", str(self.program.parent))
        self.set(trace=self._traces)

    def set(self, **settings):
        """Such as gpus=2, for WEIGHPOINT_EMULATOR_GPUS."""
        for name, value in settings.items():
            self._monkeypatch.setenv(f"WEIGHPOINT_EMULATOR_{name.upper()}", str(value))

    def take_traces(self, keep_files=False):
        """For each process since the last call, the (name, bytes) of what emulator.h counts."""
        traces = []
        for path in sorted(self._traces.iterdir()):
            lines = map(str.split, path.read_text().split("\n")[:-1])
            traces.append([(name, int(size)) for name, size in lines])
            if not keep_files:
                path.unlink()
        return traces

    def take_counts(self):
        return Counter(name for trace in self.take_traces() for name, _ in trace)
