"""A small model, and a way to train it with one of ours beside PyTorch's own optimizer."""

import multiprocessing
from pathlib import Path

import torch
from torch import nn

import weighpoint.torch
from tests.services import forks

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


def as_under_torchrun(rank, ranks, store):
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": store.port, "GLOO_SOCKET_IFNAME": "lo"}
    variables = place | meeting | {"TORCHELASTIC_USE_AGENT_STORE": True, "OMP_NUM_THREADS": 1}
    return {name: str(value) for name, value in variables.items()}


def run_script(script, *words, ranks=1, cwd, status=0):
    """Every rank must end with this status. Gives the words that they printed."""
    variables, output = [{}], cwd / "output"
    if ranks > 1:
        store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
        variables = [as_under_torchrun(rank, ranks, store) for rank in range(ranks)]
    output.write_text("")
    context = multiprocessing.get_context("spawn") if "cuda" in words else forks.FORKS
    words = [str(HERE / script), *words]
    started = [
        forks.start(forks.run_script, cwd, words, output, each, context=context)
        for each in variables
    ]
    try:
        for process in forks.as_they_end(started):
            assert process.exitcode == status
    finally:
        for process in started:
            process.kill()
    return output.read_text().split()
