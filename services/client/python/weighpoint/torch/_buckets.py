"""Runs of neighbouring parameters that are copied, compared and broadcast together."""

import ctypes
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch

BUCKET_ELEMENTS = 1 << 24  # bounds the memory that a copy takes on a device
_DIGEST_ELEMENTS = 1 << 22
_SCRAMBLER = 0x2545F4914F6CDD1D  # any large odd number
_BITS = {2: torch.int16, 4: torch.int32}

_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t

Tensors = Sequence[torch.Tensor]


def same_bits(tensor: torch.Tensor, host: torch.Tensor) -> bool:
    """Whether `tensor` holds what a copy from the CPU tensor `host` would put there."""
    if not (tensor.is_cpu and tensor.dtype is host.dtype and tensor.is_contiguous()):
        tensor, host = tensor.cpu().contiguous(), host.to(tensor.dtype)
    return not _memcmp(tensor.data_ptr(), host.data_ptr(), tensor.nbytes)


def flatten(tensors: Tensors) -> torch.Tensor:
    """Row-major and end to end. A lone contiguous tensor is not copied."""
    flat: torch.Tensor = torch._C._nn.flatten_dense_tensors(list(tensors))
    return flat


def unflatten(flat: torch.Tensor, into: list[torch.Tensor]) -> None:
    torch._foreach_copy_(into, torch._C._nn.unflatten_dense_tensors(flat, into))


def digest(flat: torch.Tensor) -> torch.Tensor:
    """Sums of the elements' bits, each times an odd number for its place, on their device."""
    odd = torch.arange(1, 2 * min(len(flat), _DIGEST_ELEMENTS) + 1, 2, device=flat.device)
    # With a polynomial of the place, short patterns of changes would cancel, such as +1, -2, +1.
    factors = odd.mul_(_SCRAMBLER).pow_(3)
    factors ^= (factors >> 32) << 1
    pieces = torch.split(flat.view(_BITS[flat.element_size()]), _DIGEST_ELEMENTS)
    return torch.stack([(piece * factors[: len(piece)]).sum() for piece in pieces])


@dataclass
class Bucket:
    """Parameters of one owner, device and type."""

    owner: int
    device: torch.device
    dtype: torch.dtype
    first: int  # among all the parameters
    tensors: list[torch.Tensor] = field(default_factory=list)
    elements: int = 0

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + len(self.tensors))


def cut(tensors: Tensors, owners: Sequence[int]) -> Iterator[Bucket]:
    bucket = None
    for index, (tensor, owner) in enumerate(zip(tensors, owners, strict=True)):
        kind = owner, tensor.device, tensor.dtype
        if bucket and (
            kind != (bucket.owner, bucket.device, bucket.dtype)
            or bucket.elements + tensor.numel() > BUCKET_ELEMENTS
        ):
            yield bucket
            bucket = None
        bucket = bucket or Bucket(*kind, index)
        bucket.tensors.append(tensor)
        bucket.elements += tensor.numel()
    if bucket:
        yield bucket
