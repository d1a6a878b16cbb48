"""The tensors that a served module takes and gives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._errors import Invalid

# By the API's names, in its order.
TYPES = {
    "FP32": torch.float32,
    "BF16": torch.bfloat16,
    "FP16": torch.float16,
    "INT32": torch.int32,
    "INT64": torch.int64,
    "BOOL": torch.bool,
}


class Schema(NamedTuple):
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]  # of one row


def with_gradients(schemas: Sequence[Schema]) -> list[Schema]:
    return [each for each in schemas if each.dtype.is_floating_point]


def count_rows(schemas: Sequence[Schema], tensors: Sequence[Any], rows: int | None = None) -> int:
    """Refuses tensors of another number, shape or kind of element than the schemas have."""
    if len(tensors) != len(schemas):
        names = ", ".join(each.name for each in schemas)
        raise Invalid(f"there must be {len(schemas)} tensors ({names}), not {len(tensors)}")
    for (name, dtype, shape), tensor in zip(schemas, tensors, strict=True):
        if not isinstance(tensor, Tensor):
            raise Invalid(f"'{name}' must be a tensor, not a {type(tensor).__name__}")
        if rows is None and tensor.dim() == len(shape) + 1:
            rows = len(tensor)
        if tensor.shape != (rows, *shape):
            wanted = ", ".join(map(str, ("rows" if rows is None else rows, *shape)))
            raise Invalid(f"'{name}' must have the shape [{wanted}], not {list(tensor.shape)}")
        if _kind(tensor.dtype) != _kind(dtype):
            raise Invalid(f"'{name}' must be of type {dtype}, not {tensor.dtype}")
    return rows or 0


def _kind(dtype: torch.dtype) -> tuple[bool, ...]:
    return dtype.is_floating_point, dtype.is_complex, dtype is torch.bool
