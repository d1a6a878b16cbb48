"""AdamW's step with bf16 in and out, predicted 3 steps, beside PyTorch and the memory's limit."""

import ctypes
import math
import statistics
from collections.abc import Callable

from tests.benchmarks import report
from tests.benchmarks.report import Figure
from tests.benchmarks.update_setup import Peer, Product, matrices, parser, torch
from tests.kernels.update.libraries import load

AHEAD = 3
LATER_STEP = 1000  # a prediction takes less arithmetic once the bias correction moves slowly
LR, BETAS, EPS, DECAY = 1e-3, (0.9, 0.999), 1e-8, 0.01
ADAMW = {"type": "adamw", "lr": LR, "betas": BETAS, "eps": EPS, "weight_decay": DECAY}

# Weights and two moments are read and written, the gradient is read and the prediction written.
BYTES_PER_PARAMETER = 3 * 2 * 4 + 2 + 2


def peer_step(peer: Peer, optimizer: torch.optim.Optimizer) -> Callable[[], None]:
    """Predicts tensor by tensor and in place, so that temporaries stay in the cache if they can."""
    root, divisor, predicted = (torch.zeros_like(peer.weights[0]) for _ in range(3))

    def step() -> None:
        peer.step(optimizer)
        for weight, sent in zip(peer.weights, peer.sent, strict=True):
            state = optimizer.state[weight]
            torch.sqrt(state["exp_avg_sq"], out=root)
            for k in range(1, AHEAD + 1):
                steps = float(state["step"]) + k
                correction = math.sqrt(1 - BETAS[1] ** steps)
                size = LR * BETAS[0] ** k * correction / (1 - BETAS[0] ** steps)
                torch.mul(weight if k == 1 else predicted, 1 - LR * DECAY, out=predicted)
                torch.add(root, EPS * correction, out=divisor)
                predicted.addcdiv_(state["exp_avg"], divisor, value=-size)
            sent.copy_(predicted)

    return step


class Bandwidth:
    """Sweeps memory of the state's size in several ways, and believes the best of them."""

    def __init__(self, elements: int, threads: int) -> None:
        self.measure = load("tests/benchmarks/libupdate_bandwidth.so").bandwidth_measure
        self.measure.restype = ctypes.c_double
        self.data = torch.zeros(elements)
        self.threads = threads
        self.rates: dict[tuple[int, int], list[float]] = {
            (streams, prefetch): [] for streams in (1, 3, 6) for prefetch in (0, 512)
        }

    def sweep(self) -> None:
        array = ctypes.c_void_p(self.data.data_ptr()), ctypes.c_int64(len(self.data))
        for way, rates in self.rates.items():
            rates.append(self.measure(*array, *way, self.threads))

    def best_gb_per_second(self) -> float:
        return max(map(statistics.median, self.rates.values())) / 1e9


def print_step(case: str, ours: float, theirs: float, elements: int, limit: float) -> None:
    peer = Figure("PyTorch's fused AdamW with casts and prediction", theirs)
    report.compare(case, Figure("Weighpoint", ours), peer, target=5)
    report.compare(
        f"the same, at {BYTES_PER_PARAMETER} bytes a parameter",
        Figure("Weighpoint", BYTES_PER_PARAMETER * elements / ours / 1e6, "GB/s"),
        Figure("reading and rewriting memory", limit, "GB/s"),
        target=0.9,
    )


def compare_with_pytorch(millions: float, threads: int, repeats: int) -> None:
    product = Product(matrices(millions), ADAMW, threads, AHEAD)
    harness, peer = product.harness, Peer(product)
    optimizer = torch.optim.AdamW(peer.weights, LR, BETAS, EPS, DECAY, fused=True)
    steps = product.step, peer_step(peer, optimizer)
    early = report.median_ms(*steps, repeats=repeats)
    for name, weight in zip(harness.shapes, peer.weights, strict=True):
        harness.counters(name).steps = LATER_STEP
        optimizer.state[weight]["step"].fill_(LATER_STEP)
    bandwidth = Bandwidth(3 * harness.elements, threads)
    *later, _ = report.median_ms(*steps, bandwidth.sweep, repeats=repeats)
    torch.testing.assert_close(product.sent[::101], peer.flat_sent[::101], rtol=0.01, atol=1e-6)

    case = f"AdamW, {harness.elements / 1e6:.0f}M parameters, bf16 in and out, {AHEAD} steps ahead"
    limit = bandwidth.best_gb_per_second()
    print_step(f"{case}, from step {LATER_STEP}", *later, harness.elements, limit)
    print_step(f"{case}, in a run's first steps", *early, harness.elements, limit)
    gradient = harness.tensors(product.gradients)
    (norm,) = report.median_ms(lambda: harness.squared_norm(gradient), repeats=repeats)
    report.note(f"Neither side takes the gradient's norm, which is another pass: {norm:.1f} ms.")
    moving = harness.stepper(product.gradients, product.outputs, in_place=False)
    (moved,) = report.median_ms(moving, repeats=repeats)
    report.note(f"Out of place, as while a snapshot is being written: {moved:.1f} ms.")


def compare_tensor_counts(threads: int, repeats: int) -> None:
    many = Product({f"t{i}": (3200,) for i in range(10_000)}, ADAMW, threads, AHEAD)
    one = Product({"t": (32_000_000,)}, ADAMW, threads, AHEAD)
    split, whole = report.median_ms(many.step, one.step, repeats=repeats)
    report.compare(
        "the same on 32M parameters",
        Figure("in 10,000 tensors", split),
        Figure("in one", whole),
        target=1 / 1.5,
    )
    small = Product({"t": (32_000,)}, ADAMW, threads, AHEAD)
    (brief,) = report.median_ms(small.step, repeats=1000, pause=0)
    report.note(f"On 32,000 parameters, called from Python: {1e3 * brief:.0f} microseconds.")


def run(arguments: list[str]) -> None:
    options = parser("update", __doc__).parse_args(arguments)
    compare_with_pytorch(options.parameters, options.threads, options.repeats)
    compare_tensor_counts(options.threads, options.repeats)
