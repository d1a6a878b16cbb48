"""Nested values with tensors of any type, as a component's tensors and its metadata."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from ._parameters import DTYPES, Named
from ._records import Record, decode, encode, map_leaves, snapshot


def _pack(tensor: torch.Tensor) -> torch.Tensor:
    """Types that fp32 cannot hold travel as their bytes."""
    tensor = tensor.detach().to_dense().cpu().contiguous()
    if tensor.dtype in DTYPES:
        return tensor
    data = tensor.reshape(-1).view(torch.uint8)
    return torch.nn.functional.pad(data, (0, -len(data) % 4)).view(torch.float32)


def _unpack(values: Any, like: torch.Tensor) -> torch.Tensor:
    tensor = torch.from_numpy(values).clone()
    if like.dtype in DTYPES:
        return tensor.to(like.dtype)
    size = math.prod(like.shape) * like.element_size()
    return tensor.view(torch.uint8)[:size].view(like.dtype).view(like.shape)


def split(tree: Record, names: list[str]) -> tuple[Named, bytes]:
    """Its tensors, the first under `names`, and the rest with a blank in the place of each."""
    tensors: Named = {}

    def take(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        index = len(tensors)
        tensors[names[index] if index < len(names) else f"state/{index}"] = _pack(value)
        return torch.empty(value.shape, dtype=value.dtype, device="meta")

    rest = snapshot(map_leaves(tree, take))
    return tensors, encode(rest)


def join(tensors: Mapping[str, Any], rest: bytes) -> Record:
    values = iter(tensors.values())

    def fill(blank: Any) -> Any:
        return _unpack(next(values), blank) if isinstance(blank, torch.Tensor) else blank

    return dict(map_leaves(decode(rest), fill))
