"""The plain Python values in a model's modules, as the survey's forwards read and write them.

Stages, commits and recomputation do not follow these. One that a layer stores for other code is
mended by running that layer's Python on every stage. One that a later batch needs is refused.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from torch import nn

from ..._errors import Unsupported
from ._patches import patched

PYTORCH_S = frozenset(vars(nn.Module())) | {"forward"}
_DEPTH = 4  # to which containers are compared; one may hold itself


class _Attribute(NamedTuple):
    module: nn.Module
    name: str

    def get(self) -> Any:
        return vars(self.module).get(self.name)


def _plain(value: Any, depth: int = _DEPTH) -> Any:
    """A copy with None for all that is no number, text or container."""
    if isinstance(value, bool | int | float | str):
        return value
    if not depth or not isinstance(value, dict | list | tuple | set | deque):
        return None
    items = value.values() if isinstance(value, dict) else value
    return [_plain(item, depth - 1) for item in items]


def carried(what: str) -> Unsupported:
    return Unsupported(
        f"the model carries {what} from one batch to the next; make it a buffer with a first "
        "value, so that stages and commits have it"
    )


class Attributes:
    def __init__(self, model: nn.Module) -> None:
        self._paths = {module: path for path, module in model.named_modules()}
        self._layer: str | None = None  # the module whose call is under way
        self._in_layer: dict[_Attribute, Any] = {}  # as that call found them
        self._users: defaultdict[_Attribute, set[str | None]] = defaultdict(set)
        self._writers: defaultdict[_Attribute, set[str]] = defaultdict(set)
        self._originals: dict[_Attribute, Any] = {}  # of those that were assigned
        self._is_read_first: dict[_Attribute, bool] = {}  # in the latest forward

    @contextmanager
    def forward(self) -> Iterator[None]:
        assign = nn.Module.__setattr__

        def read(module: nn.Module, name: str) -> Any:
            if name in object.__getattribute__(module, "__dict__"):
                self._use(_Attribute(module, name), is_read=True)
            return object.__getattribute__(module, name)

        def write(module: nn.Module, name: str, value: Any) -> None:
            attribute = _Attribute(module, name)
            self._originals.setdefault(attribute, _plain(attribute.get()))
            self._use(attribute, is_read=False)
            assign(module, name, value)

        self._is_read_first = {}
        with patched(nn.Module, __getattribute__=read, __setattr__=write):
            yield

    @contextmanager
    def layer(self, module: str) -> Iterator[None]:
        self._layer, self._in_layer = module, {}
        yield
        self._layer = None
        for attribute, before in self._in_layer.items():
            if _plain(attribute.get()) != before:
                self._writers[attribute].add(module)

    def leaking(self) -> set[str]:
        """The layers that store something for code outside them."""
        shared = (each for each in self._writers if len(self._users[each]) > 1)
        return {module for each in shared for module in self._writers[each]}

    def inherited(self) -> dict[_Attribute, Any]:
        """Those that the latest forward took over from the one before, as it left them."""
        return {
            each: _plain(each.get()) for each, is_read in self._is_read_first.items() if is_read
        }

    def check_repeat(self, before: dict[_Attribute, Any]) -> None:
        """After a second forward on one batch. Flags and a cache's sizes have settled by then."""
        for each, value in self.inherited().items():
            is_learned = type(value) is float and value != self._originals.get(each, value)
            if is_learned or value != before.get(each, value):
                raise carried(repr(f"{self._paths[each.module]}.{each.name}".lstrip(".")))

    def _use(self, attribute: _Attribute, is_read: bool) -> None:
        if attribute.name in PYTORCH_S or attribute.module not in self._paths:
            return
        self._is_read_first.setdefault(attribute, is_read)
        self._users[attribute].add(self._layer)
        if self._layer is None:
            return
        if not is_read and attribute.name not in attribute.module._buffers:
            self._writers[attribute].add(self._layer)
        if attribute not in self._in_layer:
            self._in_layer[attribute] = _plain(attribute.get())
