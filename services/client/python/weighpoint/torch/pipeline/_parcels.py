"""What goes from one stage to another: a length, a JSON header, and tensors at multiples of 64."""

import ctypes
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._c import Bytes
from .. import _cuda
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


def _place(address: int, on_gpu: bool, dtype: str, shape: list[int], strides: list[int]) -> Tensor:
    count = torch.Size(shape).numel()
    at = _cuda.tensor_at if on_gpu and count else tensor_at
    return at(address, count, constant(dtype)).as_strided(shape, strides)


def _put_bytes(address: int, on_gpu: bool, content: bytes) -> None:
    if on_gpu:
        given = torch.frombuffer(bytearray(content), dtype=torch.uint8)
        _cuda.tensor_at(address, len(content), torch.uint8).copy_(given)
    else:
        ctypes.memmove(address, content, len(content))


def _get_bytes(address: int, on_gpu: bool, size: int) -> bytes:
    if on_gpu:
        return _cuda.tensor_at(address, size, torch.uint8).cpu().numpy().tobytes()
    return ctypes.string_at(address, size)


def _dense_strides(tensor: Tensor) -> tuple[int, ...]:
    """The order in memory, such as channels last, decides which kernels the next stage runs."""
    return (tensor if tensor.is_contiguous() else torch.empty_like(tensor, device="meta")).stride()


def write(parcel: Parcel, claim: Claim, on_gpu: bool) -> None:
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
    _put_bytes(address, on_gpu, header)
    for tensor, (offset, *form) in zip(tensors, places, strict=True):
        _place(address + start + offset, on_gpu, *form).copy_(tensor)


def read(content: Bytes, on_gpu: bool) -> Parcel:
    """Its tensors lie in the given memory."""
    address, size = ctypes.addressof(content.data.contents), content.size
    length = int.from_bytes(_get_bytes(address, on_gpu, min(size, _LENGTH_BYTES)), "little")
    start = align(_LENGTH_BYTES + length)
    if start > size:
        raise ValueError("another stage sent a parcel that is cut short")
    notes, places = json.loads(_get_bytes(address + _LENGTH_BYTES, on_gpu, length))
    tensors = [_place(address + start + offset, on_gpu, *form) for offset, *form in places]
    for tensor, (offset, *_) in zip(tensors, places, strict=True):
        if not 0 <= offset <= size - start - tensor.nbytes:
            raise ValueError("another stage sent a parcel that is cut short")
    return Parcel(notes, tensors)
