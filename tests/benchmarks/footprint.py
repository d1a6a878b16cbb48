"""What a command takes, with all the processes that it starts."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Footprint:
    output: str
    seconds: float
    peak_bytes: int


def sum_over_tree(root: int, value: Callable[[psutil.Process], int]) -> int:
    total = 0
    for process in [psutil.Process(root), *psutil.Process(root).children(recursive=True)]:
        with suppress(psutil.Error):  # it has just ended
            total += value(process)
    return total


def memory_bytes(root: int) -> int:
    """Memory that the processes share counts once."""
    return sum_over_tree(root, lambda process: process.memory_full_info().pss)


def measure(
    command: list[str],
    environment: dict[str, str] | None = None,
    sample_seconds: float = 0.5,
    folder: Path | None = None,
) -> Footprint:
    peak, pipe, start = 0, subprocess.PIPE, time.perf_counter()
    environment = os.environ | (environment or {})
    with subprocess.Popen(
        command, env=environment, cwd=folder, stdout=pipe, stderr=pipe, text=True
    ) as child:
        while True:
            with suppress(subprocess.TimeoutExpired):
                output, errors = child.communicate(timeout=sample_seconds)
                break
            peak = max(peak, memory_bytes(child.pid))
    if child.returncode != 0:
        sys.exit(f"bench: {' '.join(command[:3])} failed:\n{errors}")
    return Footprint(output, time.perf_counter() - start, peak)
