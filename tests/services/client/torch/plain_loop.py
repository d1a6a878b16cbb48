"""A loop that uses everything that track() restores. As a script it can kill itself."""

import os
import random
import signal
import sys

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset

import weighpoint.torch
from tests.services.client.torch.support import weights

EPOCHS, BATCHES, STEP_EVERY = 3, 6, 2


class Noisy(Dataset):
    def __init__(self, noise):
        self.noise = noise

    def __len__(self):
        return 4 * BATCHES

    def __getitem__(self, index):
        return torch.arange(6.0).mul(index).sin() + self.noise * torch.rand(6)


def make_optimizer(parameters, where, wrapped):
    if wrapped:
        optimizer = torch.optim.RMSprop(parameters)
        return weighpoint.torch.Durable(optimizer, **where) if where else optimizer
    return (weighpoint.torch.SGD if where else torch.optim.SGD)(parameters, **where)


def run(where, stop=lambda step: False, wrapped=False, device="cpu", noise=0.1, **loading):
    """With no `where` it uses PyTorch's own. Returns early when `stop` says so."""
    torch.manual_seed(0)
    layers = nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 2)
    net = model = nn.Sequential(*layers).to(device)
    optimizer = make_optimizer(model.parameters(), where, wrapped)
    if dist.is_initialized():
        net = nn.parallel.DistributedDataParallel(model)
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(dist.get_rank() if dist.is_initialized() else 0)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=20)
    loader = DataLoader(Noisy(noise), batch_size=4, shuffle=True, **loading)
    loop = optimizer.track(scheduler=scheduler, loader=loader, model=model) if where else None
    for _ in range(loop.epoch if loop else 0, EPOCHS):
        for index, batch in enumerate(loader, loop.batch if loop else 0):
            target = np.random.rand() + random.random()
            (net(batch.to(device)) - target).square().mean().backward()
            if (index + 1) % STEP_EVERY == 0:
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
            if loop and stop(loop):
                return optimizer
        model[3].bias.data.add_(torch.rand(2).to(device) * (not dist.is_initialized()))
    with optimizer.true_weights() if where else torch.no_grad():
        return weights(model)


def kill_at(step):
    return lambda loop: loop.step == step and os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    place = {"service": "state", "name": "loop", "resume": True}
    if sys.argv[1] == "kill":
        run({**place, "commit_seconds": 1e-9}, kill_at(5))
    else:
        run(place, lambda loop: print(loop.step) or loop.step == 7)
