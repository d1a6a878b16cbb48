"""Examples of like length in one micro-batch. The library has the rule."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._errors import Invalid
from ._seeds import Purpose, seed_all, seed_of, shuffled
from ._task import Examples, Task

Numbers = NDArray[np.int64]


class Buckets(NamedTuple):
    order: Numbers
    firsts: Numbers  # where each micro-batch begins in `order`, and where the last ends

    def batches(self) -> int:
        return len(self.firsts) - 1

    def examples(self, batch: int) -> list[int]:
        chosen: list[int] = self.order[self.firsts[batch] : self.firsts[batch + 1]].tolist()
        return chosen


# Takes the lengths, and whether the examples must stay in their order.
Cutter = Callable[[Numbers, bool], Buckets]


class TaskBuckets(NamedTuple):
    train: Buckets
    validation: Buckets | None  # in their own order, which a task's `metrics` may count on


def _measure(task: Task, examples: Examples) -> Numbers:
    if task.length is None:
        raise Invalid("bucketing needs the task's `length`, which gives an example's length")
    sides = (task.length(examples[index]) for index in range(len(examples)))
    return np.fromiter((np.max(each) for each in sides), np.int64, len(examples))


def bucket_task(task: Task, cut: Cutter, seed: int) -> TaskBuckets:
    seed_all(seed_of(seed, Purpose.BUILD))
    count = len(task.train)
    arrivals = shuffled(count, seed, Purpose.BUCKETS) if task.shuffle else np.arange(count)
    order, firsts = cut(_measure(task, task.train)[arrivals], False)
    held_out = None if task.validation is None else cut(_measure(task, task.validation), True)
    return TaskBuckets(Buckets(arrivals[order], firsts), held_out)
