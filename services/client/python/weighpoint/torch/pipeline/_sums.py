"""A component's gradients, on their way into the runtime's array on the host."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _cuda
from . import _c


class Sums:
    """A GPU adds up a step's gradients itself, and sends each as the last backward makes it."""

    def __init__(self, device: torch.device) -> None:
        self._stream = _cuda.side_stream(device)
        self._targets: Sequence[Tensor] = ()
        self._summing = _c.SUM_NOW
        self._sums: dict[int, Tensor] = {}
        self._unsent: set[int] = set()

    def begin_backward(self, targets: Sequence[Tensor], summing: int) -> None:
        self._targets, self._summing = targets, summing

    def add(self, index: int, gradient: Tensor) -> None:
        if self._stream is None or self._summing == _c.SUM_NOW:
            self._targets[index].add_(gradient.cpu())
            return
        if index not in self._sums:
            self._sums[index] = torch.zeros_like(self._targets[index], device=gradient.device)
        self._sums[index].add_(gradient)
        self._unsent.add(index)
        if self._summing == _c.SUM_ENDS:
            self._send(index)

    def _send(self, index: int) -> None:
        """If the sum grows again, as under a reentrant checkpoint, a later copy replaces this."""
        assert self._stream
        total = self._sums[index]
        copy = functools.partial(self._targets[index].copy_, total, non_blocking=True)
        if self._stream.run(copy, [total]):
            self._unsent.discard(index)

    def end_backward(self) -> None:
        if self._stream is None or self._summing != _c.SUM_ENDS:
            return
        for index in sorted(self._unsent):
            self._send(index)
        self._stream.finish()
        self._sums.clear()
