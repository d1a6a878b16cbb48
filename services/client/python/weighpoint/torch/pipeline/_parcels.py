"""What goes from one stage to another: a length, a JSON header, and tensors at multiples of 64."""

import ctypes
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._c import Bytes
from ._trees import constant

_LENGTH_BYTES = 8
_ALIGNMENT = 64
_Memory = ctypes.c_char * 2**46  # ctypes would make a class for each length

Claim = Callable[[int], int]  # gives the address of so many bytes


class Parcel(NamedTuple):
    notes: Any  # JSON
    tensors: list[Tensor]


def tensor_at(address: int, count: int, dtype: torch.dtype) -> Tensor:
    """Memory that the runtime owns."""
    if count == 0:
        return torch.empty(0, dtype=dtype)
    return torch.frombuffer(_Memory.from_address(address), dtype=dtype, count=count)


def align(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _place(address: int, dtype: str, shape: list[int], strides: list[int]) -> Tensor:
    count = torch.Size(shape).numel()
    return tensor_at(address, count, constant(dtype)).as_strided(shape, strides)


def _dense_strides(tensor: Tensor) -> tuple[int, ...]:
    """The order in memory, such as channels last, decides which kernels the next stage runs."""
    return (tensor if tensor.is_contiguous() else torch.empty_like(tensor, device="meta")).stride()


def write(parcel: Parcel, claim: Claim) -> None:
    tensors = [tensor.detach().to_dense() for tensor in parcel.tensors]
    places: list[Any] = []
    size = 0
    for tensor in tensors:
        places.append((size, str(tensor.dtype), tensor.shape, _dense_strides(tensor)))
        size += align(tensor.nbytes)
    text = json.dumps([parcel.notes, places], separators=(",", ":"), check_circular=False).encode()
    header = len(text).to_bytes(_LENGTH_BYTES, "little") + text
    start = align(len(header))
    address = claim(start + size)
    ctypes.memmove(address, header, len(header))
    for tensor, (offset, *form) in zip(tensors, places, strict=True):
        _place(address + start + offset, *form).copy_(tensor)


def read(content: Bytes) -> Parcel:
    """Its tensors lie in the given memory."""
    address, size = ctypes.addressof(content.data.contents), content.size
    length = int.from_bytes(ctypes.string_at(address, min(size, _LENGTH_BYTES)), "little")
    start = align(_LENGTH_BYTES + length)
    if start > size:
        raise ValueError("another stage sent a parcel that is cut short")
    notes, places = json.loads(ctypes.string_at(address + _LENGTH_BYTES, length))
    tensors = [_place(address + start + offset, *form) for offset, *form in places]
    for tensor, (offset, *_) in zip(tensors, places, strict=True):
        if not 0 <= offset <= size - start - tensor.nbytes:
            raise ValueError("another stage sent a parcel that is cut short")
    return Parcel(notes, tensors)
