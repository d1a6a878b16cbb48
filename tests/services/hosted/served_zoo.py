"""Modules to serve. Each is the same wherever it is built."""

import itertools
import random
from collections import deque
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

from weighpoint.torch.pipeline import Served

WIDTH = 6
FORWARDS = itertools.count()


def plain():
    torch.manual_seed(1)
    layers = nn.ReLU(inplace=True), nn.Linear(WIDTH, 9), nn.Tanh(), nn.Linear(9, WIDTH)
    return Served(nn.Sequential(*layers), torch.zeros(1, WIDTH))


def normalized():
    torch.manual_seed(2)
    layers = nn.Linear(WIDTH, 9, bias=False), nn.BatchNorm1d(9), nn.Tanh(), nn.Linear(9, WIDTH)
    return Served(nn.Sequential(*layers), torch.zeros(1, WIDTH))


class Root(nn.Linear):
    def forward(self, values):
        return super().forward(values).abs().sqrt()


def rooted():
    """Its weight's gradient is NaN at a row of zeros, and its input has none."""
    torch.manual_seed(4)
    module = nn.Sequential(nn.Embedding(3, WIDTH, padding_idx=0), Root(WIDTH, WIDTH, bias=False))
    return Served(module.append(nn.Dropout(1e-30)), torch.ones(1, dtype=torch.int64))


def dropping():
    return Served(nn.Dropout(0.5), torch.zeros(1, 64))


class Counting(nn.Module):
    """Says how many forwards it has computed, which its state could not: that undoes repeats."""

    def __init__(self):
        super().__init__()
        self.inner = plain().module
        self.register_buffer("mean", torch.zeros(WIDTH))

    def forward(self, inputs):
        assert not self.mean.requires_grad
        self.mean = self.mean + inputs.mean(0) if inputs[0, 0] == 7 else self.mean
        return self.inner(inputs), torch.full([len(inputs)], next(FORWARDS))


def counting():
    return Served(Counting(), torch.zeros(1, WIDTH))


class Annealing(nn.Linear):
    """All that it carries is in plain attributes. `table` is a cache, and `seen` only written."""

    def __init__(self):
        super().__init__(WIDTH, WIDTH)
        self.calls, self.mean, self.scale = 0, None, torch.ones(WIDTH)
        self.schedule = SimpleNamespace(heat=2.0, recent=deque(maxlen=2), sums=np.zeros(2))
        self.recent, self.noise, self.cached = self.schedule.recent, random.Random(0), Cached()
        self.register_buffer("first", None)

    def forward(self, values):
        self.calls += 1
        self.schedule.heat *= 0.9
        self.recent.append(len(values))
        self.schedule.sums[self.calls % 2] += self.noise.random()
        self.scale.mul_(1.1)
        if values[0, 0] == 7:
            raise ValueError("seven")
        self.first = values.detach()[0] if self.first is None else self.first
        self.mean = values.detach().mean(0) + (0 if self.mean is None else self.mean / 2)
        factor = self.schedule.heat * sum(self.schedule.recent) * self.schedule.sums.sum().item()
        found = super().forward(values * self.scale.clone()) + self.mean + self.first
        return self.cached(found) * factor / self.calls / 10


class Cached(nn.Module):
    table = None

    def forward(self, values):
        if self.table is None:
            self.table = torch.linspace(1, 2, 300_000)
        if values[0, 0] > 1e6:
            return values + self.seen[:WIDTH]
        self.seen = torch.zeros(300_000)
        return values * self.table[:WIDTH]


def annealing():
    torch.manual_seed(5)
    return Served(Annealing(), torch.zeros(1, WIDTH))


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, WIDTH)
        self.unused = nn.Parameter(torch.ones(3))
        self.scale = nn.Parameter(torch.ones(WIDTH))
        self.register_buffer("rows", torch.tensor(0))

    def forward(self, numbers, values):
        self.rows += len(numbers) * self.training
        found = self.table(numbers) * values.sqrt() * self.scale
        return found, self.rows.expand(len(numbers))


def lookup():
    torch.manual_seed(3)
    return Served(Lookup(), (torch.zeros(2, dtype=torch.int64), torch.ones(2, WIDTH)))
