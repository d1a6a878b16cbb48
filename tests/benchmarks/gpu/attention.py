"""Causal attention in bf16, forward and backward, beside PyTorch's on cuDNN and the own kernel."""

import json
import subprocess
import time
from collections.abc import Callable

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.benchmarks import report
from tests.benchmarks.gpu.rig import Failure, Rig, built
from tests.benchmarks.report import Figure

# Sequences, length, heads, key heads, head width: those of the models that are trained here.
SHAPES = [
    (32, 1024, 12, 12, 64),
    (16, 1024, 25, 25, 64),
    (16, 1024, 32, 8, 64),
    (4, 4096, 24, 8, 128),
]
REPEATS = 500  # long enough for an idle GPU's clock to rise


def time_product(rig: Rig, shape: tuple[int, ...], repeats: int, cudnn: bool) -> list[float]:
    program = built(f"tests/gpu/{'emulated_' if rig.rehearses else ''}attention_time")
    command = [str(program), *map(str, shape), str(repeats)]
    variables = {**rig.environment, "WEIGHPOINT_CUDNN": str(int(cudnn))}
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    if result.returncode:
        raise Failure(result.stderr)
    for line in result.stderr.splitlines():
        report.note(line)
    times: list[float] = json.loads(result.stdout)
    return times


def mean_ms(device: str, call: Callable[[], object], repeats: int) -> float:
    synchronize = torch.get_device_module(device).synchronize
    call()
    synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    synchronize()
    return 1e3 * (time.perf_counter() - start) / repeats


def time_peer(rig: Rig, shape: tuple[int, ...], repeats: int) -> list[float]:
    sequences, length, heads, key_heads, width = shape
    device = rig.torch_device
    inputs = [
        torch.randn(sequences, length, count, width, dtype=torch.bfloat16, device=device)
        .transpose(1, 2)
        .requires_grad_()
        for count in (heads, key_heads, key_heads)
    ]

    def forward() -> torch.Tensor:
        query, key, value = inputs
        return torch.nn.functional.scaled_dot_product_attention(
            query, key, value, is_causal=True, enable_gqa=heads != key_heads
        )

    with sdpa_kernel(SDPBackend.FLASH_ATTENTION if rig.rehearses else SDPBackend.CUDNN_ATTENTION):
        try:
            output = forward()
        except RuntimeError as cause:
            raise Failure(f"PyTorch has no cuDNN attention for {shape}: {cause}") from None
        gradient = torch.randn_like(output)

        def backward() -> object:
            return torch.autograd.grad(output, inputs, gradient, retain_graph=True)

        return [mean_ms(device, each, repeats) for each in (forward, backward)]


def compare(rig: Rig) -> None:
    repeats = 1 if rig.rehearses else REPEATS
    for shape in [(1, 64, 2, 1, 8)] if rig.rehearses else SHAPES:
        case = "attention, {} sequences of {}, {} heads and {} key heads of {}".format(*shape)
        theirs = time_peer(rig, shape, repeats)
        if not rig.has_cuda:
            report.note("Weighpoint's side needs a GPU or the emulator")
            continue
        usual, own = (time_product(rig, shape, repeats, cudnn) for cudnn in (True, False))
        for index, name in enumerate(("forward", "backward")):
            product = Figure("Weighpoint", usual[index])
            report.compare(f"{case}, {name}", product, Figure("PyTorch", theirs[index]), 1)
            report.compare(f"{case}, {name}", product, Figure("WEIGHPOINT_CUDNN=0", own[index]), 1)
