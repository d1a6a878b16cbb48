"""What a forward does to its model's tensors. Stages, commits and repeats follow only buffers."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ..._errors import Unsupported
from ._attributes import carried
from ._buffers import Buffers
from ._trees import tensors_in


def _place(tensor: Tensor) -> int:
    """Where its values lie, which its views and its `data` share. 0 if it has no place."""
    is_plain = type(tensor) in (Tensor, nn.Parameter) and torch._C._has_storage(tensor)
    return tensor.untyped_storage().data_ptr() if is_plain else 0


def _held_tensors(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    for path, module in model.named_modules():
        for name, value in (vars(module) | module._buffers).items():
            if name not in ("_parameters", "_buffers"):
                yield from ((f"{path}.{name}".lstrip("."), each) for each in tensors_in(value))


def _changed_parameter(name: str) -> Unsupported:
    return Unsupported(
        f"the model changes its parameter '{name}' in a forward, which only the optimizer may do; "
        "compute a new tensor from it instead, or make it a buffer"
    )


class SideEffects:
    """Of one forward of the survey."""

    def __init__(self, model: nn.Module, buffers: Buffers) -> None:
        self._model, self._buffers = model, buffers
        self._last_buffers = buffers.get()
        self._places = {name: _place(each) for name, each in model.named_parameters()}
        self._parameter_at = {place: name for name, place in self._places.items() if place}
        followed = set(map(id, (*model.parameters(), *self._last_buffers.values())))
        self._kept = {
            id(tensor): (name, tensor, tensor._version)
            for name, tensor in _held_tensors(model)
            if id(tensor) not in followed and not tensor.is_inference()
        }
        self._read: set[int] = set()

    @contextmanager
    def operation_on(self, inputs: list[Tensor]) -> Iterator[None]:
        self._read |= self._kept.keys() & map(id, inputs)
        watched = [(each, each._version) for each in inputs if _place(each) in self._parameter_at]
        yield
        for tensor, version in watched:
            if tensor._version != version:
                raise _changed_parameter(self._parameter_at[_place(tensor)])

    def assigned_buffers(self) -> set[str]:
        """Since the last call. An assignment is no operation, so nothing else sees it."""
        before, self._last_buffers = self._last_buffers, self._buffers.get()
        return {name for name, each in self._last_buffers.items() if each is not before.get(name)}

    def check(self) -> None:
        for name, parameter in self._model.named_parameters():
            if _place(parameter) != self._places.get(name):
                raise _changed_parameter(name)
        remaining = {id(tensor) for _, tensor in _held_tensors(self._model)}
        for key, (name, tensor, version) in self._kept.items():
            if key in self._read and (key not in remaining or tensor._version != version):
                raise carried(repr(name))
