"""A PyTorch loop that can be killed at any moment and started again.

./run python examples/pytorch_loop.py [FOLDER or HOST:PORT]
"""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import weighpoint.torch

EPOCHS = 20

torch.manual_seed(0)
points = torch.randn(4096, 2)
loader = DataLoader(TensorDataset(points, points.prod(1, keepdim=True).sin()), 64, shuffle=True)
model = nn.Sequential(nn.Linear(2, 64), nn.GELU(), nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 1))

service = sys.argv[1] if len(sys.argv) > 1 else "runs/pytorch"
optimizer = weighpoint.torch.AdamW(
    model.parameters(), lr=1e-2, service=service, name="example", resume=True, commit_seconds=1
)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * len(loader))
loop = optimizer.track(scheduler=scheduler, loader=loader)
print(f"starting at step {loop.step}")

for epoch in range(loop.epoch, EPOCHS):
    for inputs, targets in loader:
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.mse_loss(model(inputs), targets))
        optimizer.step()
        scheduler.step()
    with torch.no_grad():
        everything, expected = loader.dataset[:]
        print(f"epoch {epoch}: loss {nn.functional.mse_loss(model(everything), expected):.6f}")
