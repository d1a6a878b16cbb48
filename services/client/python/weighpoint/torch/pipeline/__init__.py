"""Any PyTorch model as the stages of a job. docs/tasks.md is the manual.

def digits() -> Task:
    return Task(model, train, loss=lambda model, batch: cross_entropy(model(batch[0]), batch[1]))

weighpoint train out=runs/digits model.task=digits.py:digits epochs=3
"""

from ._callbacks import Stopped
from ._rank import train
from ._served import Served
from ._task import Outcome, Task

__all__ = ["Outcome", "Served", "Stopped", "Task", "train"]
