"""How every benchmark times things and prints its results."""

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

FEATURES = ("avx2", "avx512f", "avx512_bf16", "amx_bf16")


@dataclass(frozen=True)
class Figure:
    """One side of a comparison: Figure("PyTorch", 12.5, "ms")."""

    name: str
    value: float
    unit: str = "ms"

    def __str__(self) -> str:
        digits = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        return f"{self.name} {digits} {self.unit}"


def processors() -> int:
    return len(os.sched_getaffinity(0))


def machine() -> str:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    facts = {name.strip(): value.strip() for name, _, value in lines}
    features = [name for name in FEATURES if name in facts.get("flags", "").split()]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    model = facts.get("model name", "unknown processor")
    return ", ".join([model, f"{processors()} cores", *features, f"{memory:.0f} GiB"])


def heading(benchmark: str) -> None:
    print(f"\n== {benchmark} on {machine()}", flush=True)


def note(text: str) -> None:
    print(f"    {text}", flush=True)


def compare(case: str, product: Figure, peer: Figure, target: float | None = None) -> bool:
    """Prints the product's speed over the peer's, and whether that reaches `target`.

    Both have the same unit. One that ends in "/s" is a rate; any other is a cost.
    """
    assert product.unit == peer.unit
    is_rate = product.unit.endswith("/s")
    ratio = product.value / peer.value if is_rate else peer.value / product.value
    met = target is None or ratio >= target
    verdict = "" if target is None else f" (target {target:.3g}x: {'met' if met else 'MISSED'})"
    print(f"{case}\n    {product} | {peer} | {ratio:.2f}x{verdict}", flush=True)
    return met


def median_ms(*calls: Callable[[], object], repeats: int = 7, pause: float = 0.02) -> list[float]:
    """The median time of each call, after one untimed round.

    The calls take turns, so that a change in the machine's load falls on all alike. The pause, in
    seconds, lets the threads of the call before stop spinning.
    """
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(repeats + 1):
        for call, taken in zip(calls, times, strict=True):
            time.sleep(pause)
            start = time.perf_counter()
            call()
            taken.append(time.perf_counter() - start)
    return [1e3 * statistics.median(taken[1:]) for taken in times]
