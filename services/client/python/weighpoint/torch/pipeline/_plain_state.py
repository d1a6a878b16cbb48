"""What a served module's forwards change besides its buffers: counts, flags, lists and the like."""

import sys
from argparse import Namespace
from collections import deque
from collections.abc import Iterable, Iterator
from enum import Enum
from types import SimpleNamespace
from typing import Any

import numpy as np
from torch import Tensor, nn

from ..._errors import Invalid
from .._random import is_generator
from ._attributes import PYTORCH_S
from ._pickles import LARGEST, Lost, Pickles, Unfit
from ._watched import Array, Container, Generator, Table, Watched, watch_array

_DEPTH = 5  # of the search in a module's attributes
_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
_IGNORED = PYTORCH_S | {"_flat_weight_refs"}  # which a recurrent layer makes for its parameters


def _is_machinery(value: Any) -> bool:
    """Of torch.compile or TorchScript, which keep their own accounts."""
    return type(value).__module__.startswith(("torch._", "torch.jit"))


def _is_record(value: Any) -> bool:
    """Whether its attributes are its state. Those of a logger, a file or a class are not."""
    if isinstance(value, SimpleNamespace | Namespace):
        return True
    is_foreign = type(value).__module__.partition(".")[0] in sys.stdlib_module_names
    has_attributes = isinstance(getattr(value, "__dict__", None), dict)
    return has_attributes and not (is_foreign or _is_machinery(value) or isinstance(value, type))


def _join(path: str, name: object) -> str:
    return f"{path}.{name}".lstrip(".")


class PlainState:
    """The differences from the module as it is now. All is put back in place, for its aliases."""

    def __init__(self, module: nn.Module) -> None:
        self._pickles = Pickles()
        self._watched: dict[str, Watched] = {}
        self._owners: dict[str, str] = {}  # the path of the module that has each
        modules = dict(module.named_modules())
        for name, each in (*modules.items(), *module.named_parameters(), *module.named_buffers()):
            self._pickles.add(name, each)
        for path, each in modules.items():
            self._owner = path
            if not _is_machinery(each):
                self._watch_table(path, vars(each), _IGNORED, _DEPTH)
            if isinstance(each._buffers, dict) and any(v is None for v in each._buffers.values()):
                followed = {name for name, tensor in each._buffers.items() if tensor is not None}
                self._watch_table(_join(path, "_buffers"), each._buffers, followed, 0)
        self._saved: bytes | None = b""  # None after a forward

    def _watch(self, name: str, watched: Watched | None) -> None:
        if watched:
            self._watched[name], self._owners[name] = watched, self._owner

    def _watch_table(self, name: str, table: Any, ignored: Iterable[str], depth: int) -> None:
        self._watch(name, watched := Table(table, frozenset(ignored)))
        self._visit_all(name, sorted(watched.first.items()), depth)

    def _visit_all(self, path: str, parts: Iterable[tuple[Any, Any]], depth: int) -> None:
        for key, value in parts if depth else ():
            if type(value) not in _SCALARS and self._pickles.add(_join(path, key), value):
                self._visit(_join(path, key), value, depth - 1)

    def _visit(self, name: str, value: Any, depth: int) -> None:
        if isinstance(value, Tensor | np.ndarray):
            self._watch(name, watch_array(value, name))
        elif is_generator(value):
            self._watch(name, Generator(value))
        elif isinstance(value, dict | list | set | deque | tuple):
            self._pickles.add_kind(type(value))
            self._watch(name, None if isinstance(value, tuple) else Container(value))
            if not isinstance(value, set):
                parts = value.values() if isinstance(value, dict) else value
                self._visit_all(name, enumerate(parts), depth)
        elif isinstance(value, Enum):
            self._pickles.add_kind(type(value))
        elif _is_record(value):
            self._pickles.add_kind(type(value))
            ignored = _IGNORED if isinstance(value, nn.Module) else ()
            self._watch_table(name, vars(value), ignored, depth)

    def _changes(self) -> dict[str, Any]:
        changes = ((name, each.change()) for name, each in self._watched.items())
        return {name: change for name, change in changes if change is not None}

    def _size(self, value: Any) -> int:
        try:
            return len(self._pickles.write(value))
        except Unfit:
            return LARGEST + 1

    def _unfit(self, changes: dict[str, Any]) -> Iterator[tuple[str, str | None]]:
        """The attributes and other things that find no room, if the smallest come first."""
        sizes: list[tuple[int, str, str | None]] = []
        for name, change in changes.items():
            if isinstance(self._watched[name], Table):
                sizes += [(self._size(value), name, key) for key, value in change[0].items()]
            else:
                sizes.append((self._size(change), name, None))
        total = 0
        # Only an attribute can be given up, so the others go first.
        for size, name, key in sorted(sizes, key=lambda each: (each[2] is not None, each[0])):
            if (total := total + size) > LARGEST:
                yield name, key

    def begin_forward(self) -> None:
        self._saved = None

    def save(self) -> bytes:
        """It also cuts the values loose from the forward's graph."""
        if self._saved is None:
            changes = self._changes()
            for name, key in self._unfit(changes):
                if key is None:
                    raise Invalid(
                        f"the module's '{name}' has grown past {LARGEST >> 20} MiB, or holds more "
                        "than plain values and tensors"
                    )
                changes[name][0][key] = Lost(_join(name, key))
            self._saved = self._pickles.write(changes) if changes else b""
            self._put(self._saved, changes)
        return self._saved

    def restore(self, saved: bytes) -> bool:
        """Whether it has written to an array, which a graph may have kept."""
        if saved == self._saved:
            return False
        written = self._put(saved, self._changes())
        self._saved = saved
        return any(isinstance(each, Array) for each in written)

    def _put(self, saved: bytes, changed: Iterable[str]) -> list[Watched]:
        wanted = self._pickles.read(saved) if saved else {}
        if unknown := wanted.keys() - self._watched.keys():
            raise Invalid(f"the commit has a value '{min(unknown)}' that this module lacks")
        names = {*wanted, *changed}
        for name in names:
            self._watched[name].put(wanted.get(name))
        return [self._watched[name] for name in names]

    def undo_but_for_caches(self) -> None:
        """After a trial. A module that has made something unfit keeps it, and what describes it."""
        changes = self._changes()
        keeping = {self._owners[name] for name, _ in self._unfit(changes)}
        self._put(b"", [name for name in changes if self._owners[name] not in keeping])
