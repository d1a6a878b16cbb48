"""PyTorch optimizers whose state lives in a parameter service. docs/pytorch.md is the manual.

optimizer = weighpoint.torch.AdamW(model.parameters(), lr=1e-3, service="runs/17", name="model")
loop = optimizer.track(scheduler=scheduler, loader=loader)
"""

from typing import Any

from ._durable import Durable
from ._loop import Loop
from ._optimizer import Optimizer
from ._optimizers import SGD, Adafactor, Adam, AdamW, Muon, NAdam
from ._remote import RemoteModule

__all__ = [
    "SGD",
    "Adafactor",
    "Adam",
    "AdamW",
    "Durable",
    "Loop",
    "Muon",
    "NAdam",
    "Optimizer",
    "RemoteModule",
]


def __getattr__(name: str) -> Any:
    if name in ("TrainerCallback", "last_checkpoint"):  # transformers is optional
        from . import trainer

        return getattr(trainer, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
