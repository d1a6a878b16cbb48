"""Which examples each micro-batch has."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ._seeds import Purpose, seed_all, seed_of
from ._task import Examples, Task
from ._trees import tensors_in

CHECKED_EXAMPLES = 16


class Batch(NamedTuple):
    content: Any
    examples: int
    seed: int  # the generators were seeded with it before the examples were read


class Batches:
    def __init__(self, task: Task, size: int, seed: int) -> None:
        self._task, self._size, self._seed = task, size, seed
        self._epoch = -1
        self._order = np.arange(len(task.train))
        self.per_epoch = -(-len(task.train) // size)
        self.held_out = -(-len(task.validation) // size) if task.validation is not None else 0

    def training(self, epoch: int, index: int) -> Batch:
        if self._task.shuffle and epoch != self._epoch:
            # NumPy promises never to change RandomState's numbers.
            generator = np.random.RandomState(seed_of(self._seed, Purpose.ORDER, epoch) % 2**32)
            self._epoch, self._order = epoch, generator.permutation(len(self._order))
        chosen = self._order[index * self._size : (index + 1) * self._size].tolist()
        return self._read(self._task.train, chosen, Purpose.TRAIN, epoch, index)

    def evaluation(self, index: int) -> Batch:
        examples = self._task.validation
        assert examples is not None
        chosen = range(len(examples))[index * self._size : (index + 1) * self._size]
        return self._read(examples, chosen, Purpose.EVALUATE, 0, index)

    def identity(self) -> dict[str, str]:
        """What tells other data from this. Real numbers are left out, as processors differ."""
        sets = {"data.train": self._task.train, "data.validation": self._task.validation}
        return {name: self._describe(each) for name, each in sets.items() if each is not None}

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
