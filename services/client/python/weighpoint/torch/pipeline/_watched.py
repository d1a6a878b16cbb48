"""The things in a module that can change in place, other than its parameters and buffers."""

import itertools
import operator
from collections import deque
from collections.abc import Collection
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from ..._errors import Invalid
from .. import _random
from .._records import map_leaves

_LARGEST_COPY = 1 << 18  # bytes of an array that each pass compares


class Watched(Protocol):
    def change(self) -> Any:
        """What tells it from how it was at first, or None."""

    def put(self, change: Any) -> None:
        """Makes it as at first, but for the `change`, if any."""


def _are_same(first: Collection[Any], second: Collection[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


class Table:
    """An object's attributes. Those that are `ignored` are another's to follow."""

    def __init__(self, table: dict[str, Any], ignored: Collection[str] = ()) -> None:
        self.table, self._ignored = table, ignored
        self.first = self._own()

    def _own(self) -> dict[str, Any]:
        return {key: self.table[key] for key in self.table.keys() - self._ignored}

    def change(self) -> tuple[dict[str, Any], list[str]] | None:
        now, first = self._own(), self.first
        assigned = [key for key in now if key not in first or now[key] is not first[key]]
        removed = sorted(first.keys() - now.keys())
        return (
            ({key: now[key] for key in sorted(assigned)}, removed) if assigned or removed else None
        )

    def put(self, change: tuple[dict[str, Any], list[str]] | None) -> None:
        assigned, removed = change or ({}, [])
        for key in self._own().keys() - self.first.keys():
            del self.table[key]
        self.table.update(self.first | assigned)
        for key in removed:
            del self.table[key]


class Container:
    def __init__(self, container: dict[Any, Any] | list[Any] | set[Any] | deque[Any]) -> None:
        self._container = container
        self._first = self._items()

    def _items(self) -> list[Any]:
        """A mapping's keys and values take turns."""
        if isinstance(self._container, dict):
            return list(itertools.chain.from_iterable(self._container.items()))
        return list(self._container)

    def change(self) -> list[Any] | None:
        items = self._items()
        return None if _are_same(items, self._first) else items

    def put(self, change: list[Any] | None) -> None:
        items, container = self._first if change is None else change, self._container
        container.clear()
        if isinstance(container, dict):
            for key, value in zip(items[::2], items[1::2], strict=True):
                container[key] = value
        elif isinstance(container, set):
            container.update(items)
        else:
            container.extend(items)


def bytes_of(values: Any) -> bytes:
    if isinstance(values, Tensor):
        values = values.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
    return bytes(values.tobytes())


class Array:
    """A tensor, or one of NumPy's."""

    def __init__(self, values: Any) -> None:
        self._values = values
        self._first = values.detach().clone() if isinstance(values, Tensor) else values.copy()
        self._bytes = bytes_of(values)
        self._is_detached = isinstance(values, Tensor) and not values.requires_grad

    def change(self) -> Any:
        if self._is_detached and self._values.requires_grad:
            self._values.detach_()  # or it would chain each graph to the one before
        return None if bytes_of(self._values) == self._bytes else self._as_new(self._values)

    @staticmethod
    def _as_new(values: Any) -> Any:
        return values.detach() if isinstance(values, Tensor) else values.view()

    def put(self, change: Any) -> None:
        wanted = self._first if change is None else change
        if bytes_of(wanted) != bytes_of(self._values):
            self._as_new(self._values)[...] = wanted


class Constant:
    """A tensor that is too large to be put back."""

    def __init__(self, tensor: Tensor, name: str) -> None:
        self._tensor, self._version, self._name = tensor, tensor._version, name

    def change(self) -> None:
        if self._tensor._version != self._version:
            raise Invalid(f"the module changes its large tensor '{self._name}'; make it a buffer")

    def put(self, change: None) -> None:
        pass


class Generator:
    def __init__(self, generator: Any) -> None:
        self._generator = generator
        self._first = _random.state_of(generator)
        self._comparable = self._as_comparable(self._first)

    @staticmethod
    def _as_comparable(state: Any) -> Any:
        return map_leaves(state, lambda leaf: bytes_of(leaf) if torch.is_tensor(leaf) else leaf)

    def change(self) -> Any:
        state = _random.state_of(self._generator)
        return None if self._as_comparable(state) == self._comparable else state

    def put(self, change: Any) -> None:
        _random.set_state(self._generator, self._first if change is None else change)


def watch_array(values: Any, name: str) -> Watched | None:
    """NumPy itself refuses a write to one of its own that is too large."""
    if isinstance(values, np.ndarray):
        if values.nbytes <= _LARGEST_COPY and not values.dtype.hasobject:
            return Array(values)
        values.flags.writeable = False
        return None
    if values.is_inference():
        return None
    is_plain = type(values) is Tensor and values.layout is torch.strided and not values.is_meta
    return Array(values) if is_plain and values.nbytes <= _LARGEST_COPY else Constant(values, name)
