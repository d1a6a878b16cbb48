"""Tensors on their way to the library and back."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from . import _c, _tables
from ._calls import Owned, choice, invoke, text
from ._errors import Invalid
from ._numpy import describe_arrays
from ._tables import BY_NUMPY_TYPE, BY_TORCH_TYPE, NUMPY_TYPES
from ._tables import Array as Array
from ._tables import Shape as Shape

Dtype = Literal["fp32", "bf16", "fp16"]

_TABLE_TENSORS = 12  # fewer of PyTorch's are quicker one by one


@dataclass(frozen=True)
class Raw:
    """A tensor given by its bytes: a contiguous buffer, or an address that stays valid."""

    data: Any
    shape: Shape
    dtype: Dtype


# A tensor's address, wp_dtype and shape, and what keeps its memory alive.
_Located = tuple[int, int, Shape, object]


def _locate_raw(raw: Raw, writable: bool) -> _Located:
    dtype = choice("dtype", raw.dtype, _c.DTYPES)
    if isinstance(raw.data, int):
        return raw.data, dtype, raw.shape, None
    content = np.frombuffer(raw.data, np.uint8)
    size = math.prod(raw.shape) * NUMPY_TYPES[dtype].itemsize
    if content.size != size:
        raise Invalid(f"it has {content.size} bytes, where its shape needs {size}")
    if writable and not content.flags.writeable:
        raise Invalid("it is read-only")
    return content.ctypes.data, dtype, raw.shape, content


def _locate_torch(tensor: Any, writable: bool) -> _Located:
    if not tensor.is_floating_point():
        raise Invalid(f"its type is {tensor.dtype}, which is not floating-point")
    if tensor.is_sparse or tensor.is_meta:
        raise Invalid("it is sparse, or has no data")
    if not (tensor.is_cpu and tensor.is_contiguous() and str(tensor.dtype) in BY_TORCH_TYPE):
        if writable:
            raise Invalid("weights go to contiguous fp32, bf16 or fp16 tensors on the CPU")
        tensor = tensor.detach().cpu().contiguous()
        tensor = tensor if str(tensor.dtype) in BY_TORCH_TYPE else tensor.float()
    return tensor.data_ptr(), BY_TORCH_TYPE[str(tensor.dtype)], tuple(tensor.shape), tensor


def _locate_numpy(value: Any, writable: bool) -> _Located:
    given = np.asarray(value)
    dtype = BY_NUMPY_TYPE.get(given.dtype)
    if dtype is None and given.dtype.name == "bfloat16":  # ml_dtypes'
        dtype = 1
    has_type = isinstance(value, np.ndarray | np.generic)
    if dtype is None and given.dtype.kind not in ("f" if has_type else "fiu"):
        raise Invalid(f"its type is {given.dtype}, which is not floating-point")
    flags = given.flags
    fits = dtype is not None and flags.c_contiguous and flags.aligned
    if writable and not (fits and has_type and flags.writeable):
        raise Invalid("weights go to writable, contiguous arrays of float32 or float16")
    if not fits:
        given = np.array(given, np.float32 if dtype is None else None, order="C")
    return given.ctypes.data, dtype or 0, given.shape, given


def _to_tensor(name: str, value: Any, alive: list[object], writable: bool) -> _c.Tensor:
    try:
        if isinstance(value, Raw):
            address, dtype, shape, owner = _locate_raw(value, writable)
        elif hasattr(value, "data_ptr"):
            address, dtype, shape, owner = _locate_torch(value, writable)
        else:
            address, dtype, shape, owner = _locate_numpy(value, writable)
        alive.append(owner)
        # The library refuses a rank past its limit.
        sizes = tuple(shape[: _c.MAX_RANK])
        return _c.Tensor(text("its name", name), address, dtype, len(shape), sizes)
    except (TypeError, ValueError) as error:
        raise Invalid(f"tensor {name!r}: {error}") from None


def to_tensors(
    names: list[str], values: list[Any], alive: list[object], writable: bool = False
) -> Any:
    """An array of wp_tensor, from two lists of one length. Appends to `alive` what it points to."""
    alive += names, values
    count = len(values)
    if count >= _TABLE_TENSORS and (rows := _tables.write_torch(names, values, alive)) is not None:
        return _tables.as_list(rows, _c.Tensor)
    listed, index = (_c.Tensor * count)(), 0
    while (index := describe_arrays(names, values, index, writable, listed)) < count:
        listed[index] = _to_tensor(names[index], values[index], alive, writable)
        index += 1
    return listed


class _Memory:
    """Makes an array of the library's memory, which then keeps that alive."""

    def __init__(self, owner: Owned, address: int, shape: Shape, dtype: int) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": shape,
            "typestr": NUMPY_TYPES[dtype].str,
        }


def from_tensor(tensor: _c.Tensor, owner: Owned) -> Array:
    return np.asarray(_Memory(owner, tensor.data, tuple(tensor.shape[: tensor.rank]), tensor.dtype))


def from_run(rows: Array, owner: Owned) -> list[Array | None]:
    """The arrays of fp32 tensors that lie end to end, or None for each if they have no data."""
    if not len(rows) or not (start := int(rows["data"][0])):
        return [None] * len(rows)
    shapes, offsets = _tables.read_shapes(rows), (rows["data"] - start).tolist()
    elements = offsets[-1] // NUMPY_TYPES[0].itemsize + math.prod(shapes[-1])
    run = np.asarray(_Memory(owner, start, (elements,), 0))
    return [
        np.ndarray(shape, np.float32, run, at) for shape, at in zip(shapes, offsets, strict=True)
    ]


class Layout:
    """Where named tensors lie when they are end to end."""

    def __init__(self, shapes: dict[str, Shape]) -> None:
        self.shapes = shapes
        self.spans: dict[str, slice] = {}
        self.elements = 0
        for name, shape in shapes.items():
            start, self.elements = self.elements, self.elements + math.prod(shape)
            self.spans[name] = slice(start, self.elements)

    def select(self, names: Iterable[str]) -> "Layout":
        """Some of the tensors, in this layout's order."""
        chosen = {names} if isinstance(names, str) else set(names)
        if unknown := chosen - self.shapes.keys():
            raise Invalid(f"there is no tensor {unknown.pop()!r}")
        return Layout({name: shape for name, shape in self.shapes.items() if name in chosen})


def shapes_of(tensors: Any, count: int) -> dict[str, Shape]:
    rows = _tables.read_rows(tensors, count, _tables.TENSOR)
    return dict(zip(_tables.read_texts(rows["name"]), _tables.read_shapes(rows), strict=True))


class _Mapping(Mapping[str, Any]):
    """Passes the mapping's calls on to `_content`."""

    _content: Mapping[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self._content[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._content)

    def __len__(self) -> int:
        return len(self._content)


class Tensors(_Mapping):
    """Named tensors that are examined once, for a loop that passes the same ones to many calls.

    They are used in place, so they must be contiguous, on the CPU, and fp32, bf16 or fp16.
    """

    def __init__(self, tensors: Mapping[str, Any]) -> None:
        self._content = dict(tensors)
        self._alive: list[object] = []
        self._list = to_list(self._content, self._alive, writable=True)


class Buffer(_Mapping):
    """Tensors end to end in memory that a service on this host reads and writes with no copy.

    It maps names to NumPy arrays, which are views of `flat`. bf16 shows as uint16. `address` is
    that of `flat`, and is valid while the buffer or any of its arrays lives.
    """

    def __init__(self, service: Owned, layout: Layout, dtype: Dtype) -> None:
        """For Component.buffer. Its content is unspecified."""
        self.dtype = dtype
        self._layout = layout
        self._content = layout.shapes
        self._type = choice("dtype", dtype, _c.DTYPES)
        size = layout.elements * NUMPY_TYPES[self._type].itemsize
        self.address: int = invoke(_c.allocate, service, size)
        owner = Owned(self.address, _c.free)
        self.flat: Array = np.asarray(_Memory(owner, self.address, (layout.elements,), self._type))

    def __getitem__(self, name: str) -> Array:
        return self.flat[self._layout.spans[name]].reshape(self._layout.shapes[name])

    def __reduce__(self) -> Any:
        return dict, (dict(self),)

    def span(self, name: str) -> slice:
        """Where a tensor lies in `flat`."""
        return self._layout.spans[name]

    def select(self, names: Iterable[str]) -> Tensors:
        """Some of its tensors, in place. Neighbours still travel with no copy."""
        shapes = self._layout.select(names).shapes
        return Tensors({name: Raw(self[name], shapes[name], self.dtype) for name in shapes})


class View(_Mapping):
    """One version's weights, by name. `stash` is None unless they were stashed."""

    def __init__(self, content: Mapping[str, Any], version: int, stash: int | None) -> None:
        self._content = content
        self.version = version
        self.stash = stash

    @property
    def buffer(self) -> Buffer | None:
        """The buffer that holds them, unless they went to the caller's own tensors."""
        return self._content if isinstance(self._content, Buffer) else None

    def __repr__(self) -> str:
        return f"<weighpoint.View of version {self.version}, {len(self)} tensors>"


def to_list(tensors: Mapping[str, Any], alive: list[object], writable: bool = False) -> Any:
    """An array of wp_tensor."""
    if isinstance(tensors, View):
        tensors = tensors._content
    if isinstance(tensors, Buffer):
        tensors = tensors.select(tensors)
    if isinstance(tensors, Tensors):
        alive.append(tensors)
        return tensors._list
    if not isinstance(tensors, Mapping):
        raise Invalid(f"tensors come in a mapping by name, not in a {type(tensors).__name__}")
    names, values = list(tensors), list(tensors.values())
    if len(names) != len(values):
        raise Invalid("the mapping of tensors changed while it was read")
    return to_tensors(names, values, alive, writable)


def to_data(
    tensors: Mapping[str, Any],
    layout: Layout,
    wire: Dtype | None,
    alive: list[object],
    writable: bool = False,
) -> _c.Data:
    data = _c.Data(wire=0 if wire is None else 1 + choice("wire", wire, _c.DTYPES))
    content = tensors._content if isinstance(tensors, View) else tensors
    if isinstance(content, Buffer) and content._layout is layout:
        data.flat = content.address
        data.flat_bytes = content.flat.nbytes
        data.flat_dtype = content._type
    else:
        listed = to_list(content, alive, writable)
        data.tensors = listed
        data.count = len(listed)
    return data
