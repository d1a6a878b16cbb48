"""Plain values and tensors as bytes, in which what a module had at first stands by its name.

They can name no other class or function, so reading them builds nothing that the module lacks.
"""

import io
import pickle
from collections import Counter, OrderedDict, defaultdict, deque
from types import BuiltinFunctionType, FunctionType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from ..._errors import Invalid
from ._trees import constant
from ._watched import bytes_of

LARGEST = 1 << 20  # bytes


class Unfit(Exception):
    """A value is too large, or of an unknown class."""


class Lost:
    """Takes the place of an unfit value. A forward may assign to it again, but not use it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __reduce__(self) -> Any:
        return Lost, (self._name,)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Invalid(
            f"the module carries '{self._name}' from one batch to the next, which is too large "
            "or no plain value; make it a buffer, or make it in __init__ if it is constant"
        )

    @classmethod
    def __torch_function__(cls, _function: Any, _kinds: Any, given: Any, named: Any = None) -> None:
        values = [*given, *(named or {}).values()]
        values += [part for each in values if isinstance(each, list | tuple) for part in each]
        next(each for each in values if isinstance(each, Lost))._refuse()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self._refuse()

    __getitem__ = __call__ = __iter__ = __len__ = __bool__ = __array__ = _refuse
    __add__ = __radd__ = __sub__ = __mul__ = __rmul__ = __truediv__ = __matmul__ = _refuse


def _tensor(data: bytes, dtype: str, shape: tuple[int, ...], is_cpu: bool) -> Tensor:
    raw = torch.from_numpy(np.frombuffer(data, np.uint8).copy())
    tensor = (
        raw.view(constant(dtype)).view(shape) if data else torch.empty(shape, dtype=constant(dtype))
    )
    return tensor if is_cpu or not torch.cuda.is_available() else tensor.cuda()


def _array(data: bytes, dtype: str, shape: tuple[int, ...] | None) -> Any:
    """With no `shape` it is a scalar."""
    values = np.frombuffer(data, dtype).copy()
    return values[0] if shape is None else values.reshape(shape)


_ALWAYS = (
    *(_tensor, _array, constant, Lost, torch.Size, torch.device, SimpleNamespace),
    *(int, float, complex, list, dict, set, range, slice, deque, Counter, OrderedDict, defaultdict),
)


def _reduce(value: Any) -> Any:
    if isinstance(value, type | FunctionType | BuiltinFunctionType):
        raise Unfit
    if isinstance(value, torch.dtype):
        return constant, (str(value),)
    if isinstance(value, Tensor):
        if type(value) is not Tensor or value.layout is not torch.strided or value.nbytes > LARGEST:
            raise Unfit
        return _tensor, (bytes_of(value), str(value.dtype), tuple(value.shape), value.is_cpu)
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind not in "biufc" or value.nbytes > LARGEST:
            raise Unfit
        shape = value.shape if isinstance(value, np.ndarray) else None
        return _array, (value.tobytes(), value.dtype.str, shape)
    return NotImplemented


class Pickles:
    def __init__(self) -> None:
        self._named: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        for each in _ALWAYS:
            self.add_kind(each)

    def add(self, name: str, value: object) -> bool:
        """False if it has a name already."""
        if id(value) in self._names:
            return False
        self._named[name], self._names[id(value)] = value, name
        return True

    def add_kind(self, kind: Any) -> None:
        self.add(f"<{kind.__module__}.{kind.__qualname__}>", kind)

    def write(self, value: Any) -> bytes:
        stream = io.BytesIO()
        try:
            _Writer(stream, self._names).dump(value)
        except (pickle.PicklingError, TypeError, RuntimeError) as error:
            raise Unfit from error
        return stream.getvalue()

    def read(self, data: bytes) -> Any:
        return _Reader(io.BytesIO(data), self._named).load()


class _Writer(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, names: dict[int, str]) -> None:
        super().__init__(stream, protocol=5)
        self._names = names

    def persistent_id(self, value: Any) -> str | None:
        return self._names.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        return _reduce(value)


class _Reader(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, named: dict[str, Any]) -> None:
        super().__init__(stream)
        self._named = named

    def persistent_load(self, name: str) -> Any:
        if name not in self._named:
            self.find_class("", name)
        return self._named[name]

    def find_class(self, module: str, name: str) -> NoReturn:
        raise Invalid(f"the commit has a value '{name}' that this module lacks")
