"""Seeing a model's forward as a row of events: calls of layers, and the operations between them.

What happens inside a layer is not seen, and runs at full speed.
"""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.autograd.function import _SingleLevelFunction
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import CheckpointFunction, checkpoint

from ._patches import patched

Function = Callable[..., Any]
Keywords = dict[str, Any]

_listener: "Listener | None" = None


class Listener(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._calls: Counter[str] = Counter()

    def operation(self, name: str, function: Function, args: Any, kwargs: Keywords) -> Any:
        raise NotImplementedError

    def layer(self, name: str, function: Function, args: Any, kwargs: Keywords) -> Any:
        """A module that is called again has the names NAME@2, NAME@3 and so on."""
        raise NotImplementedError

    @contextmanager
    def listening(self) -> Iterator[None]:
        global _listener
        _listener = self
        try:
            with (
                patched(
                    _SingleLevelFunction, apply=classmethod(_apply)
                ),  # one event, with its inside
                patched(torch, **_HOST_STATES),
                patched(torch.random, **_HOST_STATES),
                patched(torch.cuda, **_GPU_STATES),
                self,
            ):
                yield
        finally:
            _listener = None

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Keywords | None = None
    ) -> Any:
        global _listener
        _listener = None
        try:
            return self.operation(operation_name(func), func, args, kwargs or {})
        finally:
            _listener = self

    def _unheard(self, handle: Function, *event: Any) -> Any:
        global _listener
        _listener = None
        self.__exit__(None, None, None)  # type: ignore[no-untyped-call]
        try:
            return handle(*event)
        finally:
            self.__enter__()  # type: ignore[no-untyped-call]
            _listener = self

    def _call_name(self, module: str) -> str:
        self._calls[module] += 1
        return module if self._calls[module] == 1 else f"{module}@{self._calls[module]}"


def operation_name(function: Any) -> str:
    name: str = getattr(function, "__name__", "?")
    is_attribute = name in ("__get__", "__set__")
    return getattr(function.__self__, "__name__", name) if is_attribute else name


def module_of(layer: str) -> str:
    return layer.partition("@")[0]


def _apply(kind: Any, *args: Any, **kwargs: Any) -> Any:
    apply = super(_SingleLevelFunction, kind).apply
    if _listener is None:
        return apply(*args, **kwargs)
    if kind is CheckpointFunction:  # as one event, it would hide its layers from the cuts
        function, preserves, *inputs = args
        return checkpoint(function, *inputs, use_reentrant=False, preserve_rng_state=preserves)
    return _listener._unheard(_listener.operation, kind.__name__, apply, args, kwargs)


def _as_operation(function: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        if _listener is None:
            return function(*args, **kwargs)
        return _listener._unheard(_listener.operation, function.__name__, function, args, kwargs)

    return call


# A generator's state that is set aside before a cut, as by `fork_rng`, must be there after it.
_HOST_STATES, _GPU_STATES = (
    {name: _as_operation(getattr(holder, name)) for name in ("get_rng_state", "set_rng_state")}
    for holder in (torch.random, torch.cuda)
)


def _announcing(name: str, forward: Function) -> Function:
    @functools.wraps(forward)
    def call(*args: Any, **kwargs: Any) -> Any:
        if _listener is None:
            return forward(*args, **kwargs)
        return _listener._unheard(
            _listener.layer, _listener._call_name(name), forward, args, kwargs
        )

    return call


def mark_layers(model: nn.Module, names: Iterable[str]) -> Callable[[], None]:
    """Makes these modules layers, until the result is called."""
    modules = {name: model.get_submodule(name) for name in names}
    own = {name: vars(module).get("forward") for name, module in modules.items()}
    for name, module in modules.items():
        module.forward = _announcing(name, module.forward)

    def unmark() -> None:
        for name, module in modules.items():
            del module.forward
            if forward := own[name]:
                module.forward = forward

    return unmark
