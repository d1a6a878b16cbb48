"""A buffer that the service shares, seen as PyTorch tensors."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .._component import Component
from .._errors import Exhausted
from ._parameters import DTYPES


def _unpin(address: int, buffer: object) -> None:
    """It holds `buffer`, so that the memory is not freed while it is pinned."""
    torch.cuda.cudart().cudaHostUnregister(address)  # type: ignore[no-untyped-call]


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
        if pinned and self._flat.nbytes:
            self._pin()

    def _pin(self) -> None:
        address, size = self._buffer.address, self._flat.nbytes
        if code := int(torch.cuda.cudart().cudaHostRegister(address, size, 1)):  # type: ignore[no-untyped-call]
            raise Exhausted(f"cannot pin {size} bytes of host memory: CUDA error {code}")
        weakref.finalize(self, _unpin, address, self._buffer).atexit = False

    def flat(self, tensors: slice) -> torch.Tensor:
        return self._flat[self._spans[tensors.start].start : self._spans[tensors.stop - 1].stop]

    def select(self, names: list[str]) -> Mapping[str, Any]:
        if names != self._selected[0]:
            is_all = len(names) == len(self.views)
            self._selected = names, self.all if is_all else self._buffer.select(names)
        return self._selected[1]
