"""A buffer that the service shares, seen as PyTorch tensors."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .._component import Component
from . import _cuda
from ._parameters import DTYPES


def _wait(fences: list[_cuda.Fence]) -> None:
    while fences:
        fences[-1].synchronize()
        fences.pop()


def _unpin(address: int, buffer: object, fences: list[_cuda.Fence]) -> None:
    """It holds `buffer`, so that the memory is not freed while it is pinned."""
    _wait(fences)
    _cuda.unpin(address)


class Room:
    """Some of a component's tensors, end to end. GPUs copy to and from a `pinned` one directly."""

    def __init__(
        self, component: Component, names: Sequence[str], dtype: torch.dtype, pinned: bool
    ) -> None:
        shapes = component.shapes
        is_whole = len(names) == len(shapes)
        self._buffer = buffer = component.buffer(DTYPES[dtype], None if is_whole else names)
        self.all: Mapping[str, Any] = buffer if is_whole else buffer.select(names)
        self._selected: tuple[list[str], Mapping[str, Any]] = list(names), self.all
        self._flat = torch.from_numpy(buffer.flat).view(dtype)
        self._spans = [buffer.span(name) for name in names]
        self.views = [self._flat[buffer.span(name)].view(shapes[name]) for name in names]
        self.service, self.address, self.dtype = component.service._handle, buffer.address, dtype
        self._fences: list[_cuda.Fence] = []
        self.is_lent = False  # to a step, which the service may yet read it for
        if pinned and self._flat.nbytes:
            _cuda.pin(buffer.address, self._flat.nbytes)
            weakref.finalize(self, _unpin, buffer.address, buffer, self._fences).atexit = False

    def hold(self, fence: _cuda.Fence) -> None:
        """A GPU copies to or from it until then."""
        self._fences.append(fence)

    def wait(self) -> None:
        """Until no GPU does."""
        _wait(self._fences)

    def offset(self, tensors: slice) -> int:
        """In bytes."""
        return int(self._spans[tensors.start].start * self.dtype.itemsize)

    def flat(self, tensors: slice) -> torch.Tensor:
        return self._flat[self._spans[tensors.start].start : self._spans[tensors.stop - 1].stop]

    def select(self, names: list[str]) -> Mapping[str, Any]:
        if names != self._selected[0]:
            self._selected = names, self._buffer.select(names)
        return self._selected[1]
