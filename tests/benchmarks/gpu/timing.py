"""Times a training process from outside, in the same way for every side."""

import json
import math
import re
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from tests.benchmarks.gpu.rig import Failure, Meter, Rig

POLL_SECONDS = 0.05
SAMPLING_SECONDS = 1  # the longest that NVML's utilization looks back
OUT_OF_MEMORY = re.compile(
    r"the job needs \S+ on a GPU|is out of memory|has no memory left"  # Weighpoint's words
    r"|CUDA (error: )?out of memory|STATUS_ALLOC_FAILED"
)


class OutOfMemory(Failure):
    """The GPU's."""


@dataclass(frozen=True)
class Span:
    """The least that is timed."""

    steps: int
    seconds: float
    warm_up: int = 3  # steps; a worker that runs ahead of a slow first update shortens the third


@dataclass(frozen=True)
class Timing:
    steps: list[dict[str, float]]  # with the warm-up
    warm_up: int
    peak_bytes: int | None
    idle_share: float | None

    @property
    def step_seconds(self) -> float:
        return statistics.mean(step["seconds"] for step in self.steps[self.warm_up :])


def _read_steps(metrics: Path) -> list[dict[str, float]]:
    lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
    return [json.loads(line) for line in lines]


def _watch(
    process: subprocess.Popen[bytes], metrics: Path, meter: Meter | None, span: Span, before: int
) -> Timing | None:
    """None if the process ends first."""
    warm_at, used, idle = math.inf, [], []
    while process.poll() is None:
        steps, now = _read_steps(metrics), time.monotonic()
        if len(steps) >= span.warm_up:
            warm_at = min(warm_at, now)
        if meter:
            used.append(meter.used_bytes() - before)
        if meter and now >= warm_at + SAMPLING_SECONDS:
            idle.append(meter.idle_share())
        if len(steps) >= span.warm_up + span.steps and now >= warm_at + span.seconds:
            idle_share = statistics.mean(idle) if idle else None
            return Timing(steps, span.warm_up, max(used, default=None), idle_share)
        time.sleep(POLL_SECONDS)
    return None


def _await_release(meter: Meter, before: int) -> None:
    deadline = time.monotonic() + 60
    while meter.used_bytes() > before + (64 << 20):
        if time.monotonic() > deadline:
            raise Failure("something else is taking the GPU's memory")
        time.sleep(POLL_SECONDS)


def time_training(rig: Rig, command: list[str], folder: Path, metrics: str, span: Span) -> Timing:
    """Runs the command in `folder` until `metrics` there has enough steps, and kills it."""
    before = rig.meter.used_bytes() if rig.meter else 0
    log = folder / "log"
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command, cwd=folder, env=rig.environment, stdout=output, stderr=output
        ) as process,
    ):
        try:
            timing = _watch(process, folder / metrics, rig.meter, span, before)
        finally:
            process.kill()
    if rig.meter:
        _await_release(rig.meter, before)
    if timing and all(math.isfinite(step["loss"] or math.nan) for step in timing.steps):
        return timing
    if timing:
        raise Failure("its loss is not finite")
    said = log.read_text(errors="replace")
    kind = OutOfMemory if OUT_OF_MEMORY.search(said) else Failure
    raise kind(f"it ended with status {process.returncode}:\n{said[-2000:]}")
