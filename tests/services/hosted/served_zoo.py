"""Modules to serve. Each is the same wherever it is built."""

import torch
from torch import nn

from weighpoint.torch.pipeline import Served

WIDTH = 6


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
    """Says how many forwards it has computed, which no buffer could: repeats are undone there."""

    def __init__(self):
        super().__init__()
        self.inner, self.forwards = plain().module, 0
        self.register_buffer("mean", torch.zeros(WIDTH))

    def forward(self, inputs):
        assert not self.mean.requires_grad
        self.mean = self.mean + inputs.mean(0) if inputs[0, 0] == 7 else self.mean
        self.forwards += 1
        return self.inner(inputs), torch.full([len(inputs)], self.forwards)


def counting():
    return Served(Counting(), torch.zeros(1, WIDTH))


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
