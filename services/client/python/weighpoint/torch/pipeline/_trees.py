"""Nested Python values as JSON, with their tensors apart.

Unlike pickle's, what arrives from another stage can name only classes that this process has met in
its own survey of the model.
"""

import dataclasses
from collections import UserDict
from collections.abc import Callable, Sequence
from enum import Enum
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._errors import Unsupported

_PLAIN = frozenset({type(None), bool, int, float, str})
_NOT_RECORDS = (nn.Module, type, ModuleType, FunctionType, MethodType, Enum)
_CONSTANTS = {
    str(value): value
    for value in vars(torch).values()
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format)
}
_classes: dict[str, Any] = {}


class Opaque:
    """Stands for an object that could not come along from an earlier stage."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def _refuse(self, *_: Any) -> Any:
        raise Unsupported(f"a {self._kind} cannot pass from the data or a stage to the next stage")

    __getattr__ = __getitem__ = __call__ = __iter__ = __bool__ = _refuse


def constant(name: str) -> Any:
    """Such as "torch.float32"."""
    return _CONSTANTS[name]


def tensors_in(tree: Any) -> list[Tensor]:
    if isinstance(tree, Tensor):
        return [tree]
    if isinstance(tree, dict | UserDict):
        tree = tree.values()
    elif not isinstance(tree, tuple | list):
        return []
    return [tensor for item in tree if type(item) not in _PLAIN for tensor in tensors_in(item)]


def contents_of(tree: Any) -> list[Any]:
    """Changes if one of its lists, mappings or dataclasses is given other contents."""
    if dataclasses.is_dataclass(type(tree)):
        items = [getattr(tree, field.name, None) for field in dataclasses.fields(tree)]
    elif isinstance(tree, dict | UserDict):
        items = list(tree.values())
    elif isinstance(tree, tuple | list):
        items = list(tree)
    else:
        return [tree if type(tree) in _PLAIN else id(tree)]
    return [len(items), *(leaf for item in items for leaf in contents_of(item))]


def _name(kind: type) -> str:
    name = f"{kind.__module__}.{kind.__qualname__}"
    _classes[name] = kind
    return name


for _kind in (tuple, list, dict, torch.Size):
    _name(_kind)


def encode(tree: Any, describe: Callable[[Tensor], Any], arguments: Sequence[Any] = ()) -> Any:
    """`arguments` are those of the call whose result this is, which may return one of them."""
    kind = type(tree)
    if kind in _PLAIN:
        return tree
    if isinstance(tree, Tensor):
        return ["tensor", describe(tree)]
    if isinstance(tree, torch.dtype | torch.layout | torch.memory_format):
        return ["constant", str(tree)]
    if kind is torch.device:
        return ["device", tree.type]
    if isinstance(tree, np.ndarray | np.generic) and tree.dtype.kind in "biufU":
        return ["array", tree.dtype.str, tree.shape, tree.tolist()]
    if isinstance(tree, tuple | list):
        return ["sequence", _name(kind), [encode(item, describe, arguments) for item in tree]]
    if isinstance(tree, dict | UserDict):
        return ["mapping", _name(kind), encode(list(tree.items()), describe, arguments)]
    for position, argument in enumerate(arguments):
        if argument is tree:
            return ["argument", position]
    if dataclasses.is_dataclass(kind):
        fields = {field.name: getattr(tree, field.name) for field in dataclasses.fields(kind)}
    elif hasattr(tree, "__dict__") and not isinstance(tree, (*_NOT_RECORDS, Opaque)):
        fields = vars(tree)
    else:
        return ["opaque", kind.__name__]
    return ["record", _name(kind), encode(fields, describe, [*arguments, tree])]


def decode(
    code: Any, make: Callable[[Any], Tensor], device: torch.device, arguments: Sequence[Any] = ()
) -> Any:
    """`make` gets what `describe` gave. `device` takes the place of the other stage's GPU."""
    if type(code) is not list:
        return code
    match code:
        case "tensor", description:
            return make(description)
        case "constant", name:
            return constant(name)
        case "device", kind:
            return torch.device(kind) if kind in ("cpu", "meta") else device
        case "array", dtype, shape, values:
            return np.array(values, dtype).reshape(shape)[()]
        case "argument", position:
            return arguments[position]
        case "sequence", name, items if name in _classes:
            items = [decode(item, make, device, arguments) for item in items]
            return getattr(_classes[name], "_make", _classes[name])(items)
        case "mapping", name, items if name in _classes:
            return _make_mapping(_classes[name], dict(decode(items, make, device, arguments)))
        case "record", name, fields if name in _classes:
            record = _classes[name].__new__(_classes[name])
            for field, value in decode(fields, make, device, [*arguments, record]).items():
                object.__setattr__(record, field, value)
            return record
    return Opaque(code[1])


def map_tensors(
    tree: Any, change: Callable[[Tensor], Tensor], arguments: Sequence[Any] = ()
) -> Any:
    code = encode(tree, change, arguments)
    return decode(code, lambda tensor: tensor, torch.device("cpu"), arguments)


def _make_mapping(kind: Any, items: dict[Any, Any]) -> Any:
    if dataclasses.is_dataclass(kind):  # transformers' ModelOutput
        return kind(**items)  # type: ignore[operator]
    mapping = kind()
    mapping.update(items)
    return mapping
