"""Each optimizer's step with bf16 in and out, beside the fastest of its peers with the casts.

The peers are PyTorch's implementations, transformers' Adafactor, and DeepSpeed's CPUAdam where
that can be imported and built.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from tests.benchmarks import report
from tests.benchmarks.report import Figure
from tests.benchmarks.update_setup import Peer, Product, matrices, parser, torch

Maker = Callable[[list[torch.Tensor]], torch.optim.Optimizer]


@dataclass(frozen=True)
class Case:
    options: dict[str, Any]
    target: float = 1.5


CASES = {
    "sgd": Case({"lr": 1e-3, "momentum": 0.9}),
    "sutskever": Case({"lr": 1e-3, "momentum": 0.9}),  # at a constant rate it equals SGD
    "adam": Case({"lr": 1e-3}),
    "adamw": Case({"lr": 1e-3, "weight_decay": 0.01}),
    "nadam": Case({}),
    "adafactor": Case({}, target=3),
    "muon": Case({}, target=1),
}


def cpu_adam(weights: list[torch.Tensor], **options: Any) -> torch.optim.Optimizer:
    from deepspeed.ops.adam import DeepSpeedCPUAdam

    return DeepSpeedCPUAdam(weights, **options)


def has_deepspeed() -> bool:
    try:
        cpu_adam([torch.zeros(1)])
    except Exception as cause:  # it compiles itself on first use, which fails in many ways
        report.note(f"Without DeepSpeed: {str(cause).partition(chr(10))[0]}")
        return False
    return True


def peers(kind: str, options: dict[str, Any], deepspeed: bool) -> Iterator[tuple[str, Maker]]:
    if kind in ("sgd", "sutskever"):
        yield "PyTorch's fused SGD", partial(torch.optim.SGD, fused=True, **options)
        yield "PyTorch's foreach SGD", partial(torch.optim.SGD, foreach=True, **options)
    elif kind in ("adam", "adamw"):
        method = torch.optim.Adam if kind == "adam" else torch.optim.AdamW
        yield f"PyTorch's fused {method.__name__}", partial(method, fused=True, **options)
        if deepspeed:
            yield "DeepSpeed's CPUAdam", partial(cpu_adam, adamw_mode=kind == "adamw", **options)
    elif kind == "nadam":
        yield "PyTorch's NAdam", partial(torch.optim.NAdam, foreach=False, **options)
        yield "PyTorch's foreach NAdam", partial(torch.optim.NAdam, foreach=True, **options)
    elif kind == "adafactor":
        from transformers.optimization import Adafactor

        yield "transformers' Adafactor", partial(Adafactor, **options)
    else:
        yield "PyTorch's Muon", partial(torch.optim.Muon, **options)


def compare(kind: str, product: Product, repeats: int, deepspeed: bool) -> None:
    case, peer = CASES[kind], Peer(product)
    made = {name: make(peer.weights) for name, make in peers(kind, case.options, deepspeed)}
    steps = (partial(peer.step_and_send, optimizer) for optimizer in made.values())
    ours, *theirs = report.median_ms(product.step, *steps, repeats=repeats)
    fastest, *slower = sorted(map(Figure, made, theirs), key=lambda figure: figure.value)
    title = f"{kind}, {product.harness.elements / 1e6:.3g}M parameters, bf16 in and out"
    report.compare(title, Figure("Weighpoint", ours), fastest, case.target)
    for figure in slower:
        report.note(f"Slower: {figure}")


def run(arguments: list[str]) -> None:
    command = parser("optimizers", __doc__)
    command.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="TYPE")
    command.add_argument(
        "--muon-parameters",
        type=float,
        help="in millions; by default as --parameters where the processor multiplies bf16, and "
        "elsewhere one small matrix, since PyTorch would take hours",
    )
    options = command.parse_args(arguments)
    deepspeed = bool({"adam", "adamw"} & set(options.only)) and has_deepspeed()
    for kind in options.only:
        shapes, repeats = matrices(options.parameters), options.repeats
        if kind == "muon":
            repeats = 1
            if options.muon_parameters:
                shapes = matrices(options.muon_parameters)
            elif "avx512_bf16" not in report.machine():
                shapes = {"t": (256, 1024)}
        product = Product(shapes, {"type": kind, **CASES[kind].options}, options.threads)
        compare(kind, product, repeats, deepspeed)
