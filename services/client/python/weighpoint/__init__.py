"""A client of Weighpoint's parameter service. docs/python.md is its manual.

with weighpoint.connect("127.0.0.1:7070") as service:
    part = service.create("stage0", {"w": w}, optimizer={"type": "adamw", "lr": 1e-3})
    view = part.pull(ahead=1, stash=True)
    part.step({"w": gradient_at(view["w"])}, stash=view.stash)
"""

import importlib
from types import ModuleType

from ._component import Component
from ._errors import (
    AlreadyExists,
    Conflict,
    Damaged,
    Error,
    Exhausted,
    Invalid,
    NotFound,
    PermissionDenied,
    Timeout,
    Unauthenticated,
    Unavailable,
    Unsupported,
)
from ._job import Job, Model
from ._options import Commit, Declared, Pull, Settings
from ._records import CommitInfo, Counters, Description, State, StepResult
from ._service import Service, connect
from ._tensors import Buffer, Raw, Tensors, View

__all__ = [
    "AlreadyExists",
    "Buffer",
    "Commit",
    "CommitInfo",
    "Component",
    "Conflict",
    "Counters",
    "Damaged",
    "Declared",
    "Description",
    "Error",
    "Exhausted",
    "Invalid",
    "Job",
    "Model",
    "NotFound",
    "PermissionDenied",
    "Pull",
    "Raw",
    "Service",
    "Settings",
    "State",
    "StepResult",
    "Tensors",
    "Timeout",
    "Unauthenticated",
    "Unavailable",
    "Unsupported",
    "View",
    "connect",
]


def __getattr__(name: str) -> ModuleType:
    if name == "torch":  # PyTorch is optional, and slow to import
        return importlib.import_module(".torch", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
