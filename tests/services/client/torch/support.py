"""A small model, and a way to train it with one of ours beside PyTorch's own optimizer."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from torch import nn

import weighpoint.torch

HERE = Path(__file__).resolve().parent


def make_model(device="cpu", seed=0, bias=True):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(6, 9, bias), nn.Tanh(), nn.Linear(9, 4, bias)).to(device)


def backward(model, seed, scale=lambda loss: loss):
    first = next(model.parameters())
    inputs = torch.randn(5, 6, generator=torch.Generator().manual_seed(seed)).to(first)
    loss = (model(inputs) - 1).square().mean()
    scale(loss).backward()
    return loss


def train(model, optimizer, steps, after=lambda: None):
    for seed in range(steps) if isinstance(steps, int) else steps:
        optimizer.zero_grad()
        backward(model, seed)
        optimizer.step()
        after()


def own_class(kind):
    if kind != "Adafactor":
        return getattr(torch.optim, kind)
    from transformers.optimization import Adafactor

    return Adafactor


def make_pair(where, kind="AdamW", device="cpu", groups=nn.Module.parameters, **options):
    """(model, optimizer) of ours, and the same of PyTorch's."""
    ours, theirs = (make_model(device, bias=kind != "Muon") for _ in range(2))
    return (
        (ours, getattr(weighpoint.torch, kind)(groups(ours), **options, **where)),
        (theirs, own_class(kind)(groups(theirs), **options)),
    )


def weights(model):
    return {name: value.detach().clone() for name, value in model.state_dict().items()}


def assert_agree(pair, tolerance=2e-6):
    ours, theirs = (weights(model) for model, _ in pair)
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=tolerance)


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)


def run_script(script, *words, ranks=1, cwd):
    launcher = ["-m", "torch.distributed.run", "--nnodes=1", f"--nproc-per-node={ranks}"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    paths = [str(HERE.parents[3]), os.environ.get("PYTHONPATH", "")]
    return subprocess.run(
        [sys.executable, *(launcher if ranks > 1 else []), HERE / script, *map(str, words)],
        cwd=cwd,
        env={
            **os.environ,
            "PYTHONPATH": os.pathsep.join(paths),
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "HF_HUB_OFFLINE": "1",
        },
        capture_output=True,
        text=True,
        timeout=300,
    )
