"""The library's lists of tensors, made and read a column at a time.

Field by field, ctypes takes microseconds and a kilobyte for each tensor. Here every loop runs in C.
"""

import ctypes
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _c

Shape = tuple[int, ...]
Array = NDArray[Any]

# By wp_dtype. NumPy has no bf16, so that shows as its bits.
NUMPY_TYPES = (np.dtype(np.float32), np.dtype(np.uint16), np.dtype(np.float16))
BY_NUMPY_TYPE = {NUMPY_TYPES[0]: 0, NUMPY_TYPES[2]: 2}
BY_TORCH_TYPE = {"torch.float32": 0, "torch.bfloat16": 1, "torch.float16": 2}

TENSOR = np.dtype(
    [("name", "P"), ("data", "P"), ("dtype", "i"), ("rank", "I"), ("shape", "q", _c.MAX_RANK)]
)
MOMENT = np.dtype([("tensor", "P"), ("value", TENSOR)])
COUNTERS = np.dtype(_c.Counters)


def _only(attribute: str, values: Sequence[Any]) -> Any:
    """The attribute, if all have the same."""
    found = set(map(attrgetter(attribute), values))
    return found.pop() if len(found) == 1 else None


def _torch_dtype(values: Sequence[Any]) -> int | None:
    """None unless all are PyTorch's, of one type, and can be read and written where they lie."""
    if not hasattr(values[0], "data_ptr"):
        return None
    if not all(hasattr(kind, "data_ptr") for kind in set(map(type, values))):
        return None
    is_dense = str(_only("layout", values)) == "torch.strided" and _only("is_cpu", values)
    if not is_dense or not all(map(methodcaller("is_contiguous"), values)):
        return None
    return BY_TORCH_TYPE.get(str(_only("dtype", values)))


def write_texts(texts: Sequence[Any], alive: list[object]) -> Array | None:
    """Their addresses as C strings; None unless all are strings with no NUL."""
    try:
        joined = np.frombuffer("\0".join([*texts, ""]).encode(errors="surrogatepass"), np.uint8)
    except TypeError:
        return None
    ends = np.flatnonzero(joined == 0)
    alive.append(joined)
    starts: Array = joined.ctypes.data + np.append(0, ends + 1)[:-1]
    return starts if len(ends) == len(texts) else None


def write_torch(names: Sequence[Any], values: Sequence[Any], alive: list[object]) -> Array | None:
    """None unless they are PyTorch's tensors, and all alike."""
    if (dtype := _torch_dtype(values)) is None or (texts := write_texts(names, alive)) is None:
        return None
    shapes = list(map(attrgetter("shape"), values))
    rows = np.zeros(len(values), TENSOR)
    rows["name"], rows["dtype"] = texts, dtype
    rows["data"] = list(map(methodcaller("data_ptr"), values))
    rows["rank"] = list(map(len, shapes))
    if rows["rank"].max() > _c.MAX_RANK or (rows["data"] % NUMPY_TYPES[dtype].itemsize).any():
        return None
    rows["shape"][_axes(rows)] = list(chain.from_iterable(shapes))
    return rows


def _axes(rows: Array) -> Array:
    """Which places of each row's shape are in use."""
    return np.arange(_c.MAX_RANK) < rows["rank"][:, None]


def as_list(rows: Array, kind: Any) -> Any:
    """The same memory as an array of structs, which keeps it alive."""
    return (kind * len(rows)).from_buffer(rows)


def read_rows(pointer: Any, count: int, row: np.dtype[Any]) -> Array:
    """A copy of the structs, whose pointers stay the library's."""
    address = ctypes.cast(pointer, ctypes.c_void_p).value or 0
    return np.frombuffer((ctypes.c_char * (count * row.itemsize)).from_address(address), row).copy()


def read_texts(addresses: Array) -> list[str]:
    texts = as_list(np.array(addresses), ctypes.c_char_p)
    return list(map(bytes.decode, texts[:]))


def read_shapes(rows: Array) -> list[Shape]:
    sizes, ends = tuple(rows["shape"][_axes(rows)].tolist()), rows["rank"].cumsum().tolist()
    return list(map(sizes.__getitem__, map(slice, [0, *ends], ends)))
