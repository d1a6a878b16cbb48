"""A feed-forward expert, for `weighpoint worker --serve`."""

import torch
from torch import nn

from weighpoint.torch.pipeline import Served


def expert(width: int = 64) -> Served:
    layers = nn.Linear(width, 4 * width), nn.GELU(), nn.Dropout(0.1), nn.Linear(4 * width, width)
    return Served(nn.Sequential(*layers), example=torch.zeros(1, width))
