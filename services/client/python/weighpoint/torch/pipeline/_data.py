"""Which examples each micro-batch has."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ._buckets import Buckets, TaskBuckets
from ._seeds import Purpose, seed_all, seed_of, shuffled
from ._task import Examples, Task
from ._trees import tensors_in

CHECKED_EXAMPLES = 16


class Batch(NamedTuple):
    content: Any
    examples: int
    seed: int  # the generators were seeded with it before the examples were read


class Batches:
    """With buckets, an epoch puts those in another order, and otherwise the examples."""

    def __init__(
        self, task: Task, size: int, seed: int, buckets: TaskBuckets | None = None
    ) -> None:
        self._task, self._size, self._seed = task, size, seed
        self._train = buckets.train if buckets else None
        self._validation = buckets.validation if buckets else None
        self.per_epoch = self._count(task.train, self._train)
        self.held_out = self._count(task.validation, self._validation)
        self._epoch = -1
        self._order = np.arange(self.per_epoch if buckets else len(task.train))

    def training(self, epoch: int, index: int) -> Batch:
        if self._task.shuffle and epoch != self._epoch:
            self._order = shuffled(len(self._order), self._seed, Purpose.ORDER, epoch)
            self._epoch = epoch
        if self._train:
            chosen = self._train.examples(int(self._order[index]))
        else:
            chosen = self._order[self._span(index)].tolist()
        return self._read(self._task.train, chosen, Purpose.TRAIN, epoch, index)

    def evaluation(self, index: int) -> Batch:
        examples, buckets = self._task.validation, self._validation
        assert examples is not None
        chosen = buckets.examples(index) if buckets else range(len(examples))[self._span(index)]
        return self._read(examples, chosen, Purpose.EVALUATE, 0, index)

    def identity(self) -> dict[str, str]:
        """What tells other data from this. Real numbers are left out, as processors differ."""
        sets = {"data.train": self._task.train, "data.validation": self._task.validation}
        return {name: self._describe(each) for name, each in sets.items() if each is not None}

    def _count(self, examples: Examples | None, buckets: Buckets | None) -> int:
        if examples is None:
            return 0
        return buckets.batches() if buckets else -(-len(examples) // self._size)

    def _span(self, index: int) -> slice:
        return slice(index * self._size, (index + 1) * self._size)

    def _describe(self, examples: Examples) -> str:
        checksum = 0
        for index in range(0, len(examples), -(-len(examples) // CHECKED_EXAMPLES)):
            for tensor in tensors_in(self._read(examples, [index], Purpose.BUILD).content):
                checksum = zlib.crc32(repr(tuple(tensor.shape)).encode(), checksum)
                if not tensor.is_floating_point():
                    checksum = zlib.crc32(tensor.cpu().numpy().tobytes(), checksum)
        return f"{len(examples)} examples, checksum {checksum:08x}"

    def _read(self, examples: Examples, chosen: Sequence[int], *place: int) -> Batch:
        seed = seed_of(self._seed, *place)
        seed_all(seed)
        return Batch(self._task.collate([examples[index] for index in chosen]), len(chosen), seed)
