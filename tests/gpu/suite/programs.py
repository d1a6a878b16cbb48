"""The built programs that the suite runs. tools/package reads this too."""

from pathlib import Path

TESTS = ["tests/kernels/cuda/*_test", "tests/kernels/cuda/nccl/*_test", "tests/gpu/*_test"]
ATTENTION = "tests/gpu/attention_time"


def find_tests(binaries: Path) -> list[Path]:
    found = sorted(path for pattern in TESTS for path in binaries.glob(pattern))
    return [path for path in found if path.is_file() and not path.name.startswith("emulated_")]
