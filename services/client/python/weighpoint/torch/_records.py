"""Nested Python values and tensors as bytes that are safe to read back."""

import copy
import io
import pickle
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .._errors import Invalid

Record = dict[str, Any]


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """Copies dicts, lists and tuples, with `change` applied to all else that is in them."""
    if isinstance(value, dict):
        result = copy.copy(value)
        for key, item in value.items():
            result[key] = map_leaves(item, change)
        return result
    if type(value) in (list, tuple):
        return type(value)([map_leaves(item, change) for item in value])
    return change(value)


def _copy_leaf(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    return value.item() if isinstance(value, np.generic) else value


def snapshot(value: Any) -> Any:
    """A copy that later changes to `value` do not reach."""
    return map_leaves(value, _copy_leaf)


def _tensors(value: Any) -> list[torch.Tensor]:
    leaves: list[Any] = []
    map_leaves(value, leaves.append)
    return [each for each in leaves if isinstance(each, torch.Tensor)]


def tensor_bytes(value: Any) -> int:
    return sum(each.nbytes for each in _tensors(value))


def placed_like(value: Any, like: Any) -> Any:
    """With its tensors on the device of the first that `like` has."""
    device = next((each.device for each in _tensors(like)), "cpu")
    return map_leaves(value, lambda leaf: leaf.to(device) if torch.is_tensor(leaf) else leaf)


def encode(record: Record) -> bytes:
    stream = io.BytesIO()
    torch.save(record, stream)
    return zlib.compress(stream.getbuffer(), 1)


def decode(data: bytes) -> Record:
    """Builds only tensors and plain values, so whoever wrote `data` cannot run code here."""
    if not data:
        return {}
    try:
        stream = io.BytesIO(zlib.decompress(data))
        return dict(torch.load(stream, map_location="cpu", weights_only=True))
    except (zlib.error, pickle.UnpicklingError, RuntimeError, TypeError) as error:
        raise Invalid("the stored metadata is not weighpoint.torch's, or is unsafe") from error


def check_storable(what: str, value: Any) -> None:
    """Finds out now, and not at the resume, that something could not be read back."""
    try:
        decode(encode({what: value}))
    except (Invalid, pickle.PicklingError, AttributeError, TypeError) as error:
        raise Invalid(f"the state of {what} must hold only tensors and plain values") from error
