"""The tensors that events give: numbers that hold for one micro-batch, and keys that hold for all.

A key says how a tensor came about, so the survey can tell where tensors with that key are last
needed. One that comes from no layer and no real-valued input has none, because the operations on
masks and indices differ from batch to batch.
"""

import weakref
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..._errors import Unsupported


class Absent(Tensor):
    """Has the shape and type of a tensor whose values are on another stage."""

    origin: str
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, origin: str, shape: Any, dtype: Any, device: Any) -> "Absent":
        self = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        self.origin = origin
        return self

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Absent({self.origin})"

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        leaves = torch.utils._pytree.tree_leaves((args, kwargs))
        origin = next(each.origin for each in leaves if isinstance(each, Absent))
        raise Unsupported(
            f"{func} needs {origin}, which is on another stage. The model did not use it here "
            "for the first examples; choose pipeline.cuts that keep the two together"
        )


@dataclass(slots=True)
class Value:
    number: int
    tensor: "weakref.ref[Tensor]"
    keys: list[int]  # several if events returned their argument, as `contiguous` may


class Values:
    def __init__(self) -> None:
        self._by_id: dict[int, Value] = {}
        self.count = 0

    def find(self, tensor: Tensor) -> Value | None:
        value = self._by_id.get(id(tensor))
        return value if value and value.tensor() is tensor else None

    def add(self, tensor: Tensor, key: int | None, number: int | None = None) -> Value:
        value = self.find(tensor)
        if value is None:
            value = Value(self.count if number is None else number, weakref.ref(tensor), [])
            self._by_id[id(tensor)] = value
            self.count = max(self.count, value.number + 1)
        if key is not None:
            value.keys.append(key)
        return value

    def alive(self) -> Iterator[tuple[Value, Tensor]]:
        for value in self._by_id.values():
            if (tensor := value.tensor()) is not None:
                yield value, tensor

    def operation_key(self, name: str, inputs: list[Tensor]) -> int | None:
        keys = [value.keys[-1] for each in inputs if (value := self.find(each)) and value.keys]
        return hash((name_key(name), *keys)) if keys else None


def name_key(name: str) -> int:
    return zlib.crc32(name.encode())  # the hash of a string differs between processes


def result_key(event: int | None, position: int) -> int | None:
    return None if event is None else hash((event, position))
