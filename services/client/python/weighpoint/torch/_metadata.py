"""A commit's metadata: the model's buffers as `weighpoint export` reads them, and then a record.

The buffers are a safetensors file, which is made here because only PyTorch need be installed.
"""

import json
import struct

import torch

from ._parameters import Named
from ._records import Record, decode

_LENGTH = struct.Struct("<Q")  # of the file's header
_TYPES = {
    **{getattr(torch, f"float{bits}"): f"F{bits}" for bits in (16, 32, 64)},
    **{getattr(torch, f"int{bits}"): f"I{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"uint{bits}"): f"U{bits}" for bits in (8, 16, 32, 64)},
    torch.bfloat16: "BF16",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.float8_e5m2: "F8_E5M2",
    torch.complex64: "C64",
    torch.bool: "BOOL",
}


def to_safetensors(tensors: Named) -> bytes:
    """Of those on the CPU whose type the format has."""
    header, pieces, end = {}, [], 0
    for name, each in tensors.items():
        if each.dtype in _TYPES:
            offsets = [end, end := end + each.nbytes]
            header[name] = {
                "dtype": _TYPES[each.dtype],
                "shape": each.shape,
                "data_offsets": offsets,
            }
            flat = each.resolve_conj().flatten().clone(memory_format=torch.contiguous_format)
            pieces.append(flat.view(torch.uint8).numpy().data)
    text = json.dumps(header, separators=(",", ":")).encode()
    return b"".join([_LENGTH.pack(len(text)), text, *pieces])


ELSEWHERE = to_safetensors({})  # in place of a file that begins the component NAME.buffers


def record_of(metadata: bytes) -> Record:
    if metadata[4:9] != b"\0\0\0\0{":
        return decode(metadata)
    start = _LENGTH.size + _LENGTH.unpack_from(metadata)[0]
    entries = json.loads(metadata[_LENGTH.size : start]).values()
    return decode(metadata[start + max((e["data_offsets"][1] for e in entries), default=0) :])
