"""Trains a model whose middle is a served expert. Its one argument is the address."""

import sys

import torch
from torch import nn

from weighpoint.torch import RemoteModule

torch.manual_seed(0)
expert = RemoteModule(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:7080")
(width,) = expert.inputs[0].shape
model = nn.Sequential(nn.Linear(2, width), expert, nn.Linear(width, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)  # the server steps the expert

for step in range(101):
    points = torch.randn(64, 2)
    loss = nn.functional.mse_loss(model(points), points.prod(1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()  # type: ignore[no-untyped-call]
    optimizer.step()
    if step % 20 == 0:
        print(f"step {step}: loss {loss.item():.4f}")
