"""A step of weighpoint.torch.AdamW beside PyTorch's fused one, and the service's part of it.

./run python -m tests.services.client.torch.benchmark [cpu | cuda] [MILLIONS OF PARAMETERS]
"""

import sys
import tempfile

import torch

import weighpoint.torch
from tests.benchmarks import report


def make_parameters(elements, count, dtype, device):
    shape = [elements // count]
    made = [torch.randn(shape, dtype=dtype, device=device).requires_grad_() for _ in range(count)]
    for each in made:
        each.grad = torch.randn_like(each)
    return made


def finished(optimizer, device):
    return lambda: (optimizer.step(), device == "cuda" and torch.cuda.synchronize())


def measure(service, device, elements, count, dtype):
    ours, theirs = (make_parameters(elements, count, dtype, device) for _ in range(2))
    optimizer = weighpoint.torch.AdamW(ours, service=service, name="whole")
    fused = torch.optim.AdamW(theirs, fused=True)
    bare = service.create("bare", {str(i): p for i, p in enumerate(ours)}, durability="commit")
    gradients, room = (bare.buffer("fp32" if dtype == torch.float32 else "bf16") for _ in range(2))
    whole, peer, part = report.median_ms(
        finished(optimizer, device),
        finished(fused, device),
        lambda: bare.step(gradients, pull=weighpoint.Pull(out=room)),
    )
    case = f"{elements:,} {dtype} parameters in {count:,} tensors on {device}"
    report.compare(case, report.Figure("Weighpoint", whole), report.Figure("fused AdamW", peer))
    report.note(f"of which the call to the service: {part:.3g} ms")
    optimizer.close(commit=False)
    service.delete("whole")
    service.delete("bare")
    optimizer = weighpoint.torch.AdamW(ours, service=service, name="delayed", delay=1)
    (delayed,) = report.median_ms(finished(optimizer, device), pause=0.02 + 2e-3 * part)
    report.note(f"with delay=1, if the loop takes longer than that call: {delayed:.3g} ms")
    optimizer.close(commit=False)
    service.delete("delayed")


def main(device="cpu", millions="32"):
    report.heading("pytorch")
    elements = int(millions) * 10**6
    with tempfile.TemporaryDirectory() as folder, weighpoint.connect(folder) as service:
        measure(service, device, elements, 8, torch.float32)
        measure(service, device, elements, 1000, torch.float32)
        measure(service, device, elements, 1000, torch.bfloat16)
        measure(service, device, 32_000, 1000, torch.float32)
        measure(service, device, 32_000, 1, torch.float32)


if __name__ == "__main__":
    main(*sys.argv[1:])
