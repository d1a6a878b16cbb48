"""Modules whose buffers change in a loop, though no commit holds them."""

import warnings
import weakref
from collections.abc import Container, Iterable

from torch import nn

from ._buffers import tensors_of


def _trace(module: nn.Module) -> list[tuple[int, int]]:
    """Changes with its buffers, unless they are written through `.data`."""
    tensors = (each for _, each in tensors_of(module) if not each.is_inference())
    return [(id(each), each._version) for each in tensors]


class Strangers:
    """Such as a backbone apart from the trained head. They have no name to be restored by."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._traces = [(weakref.ref(each), _trace(each)) for each in modules if each._buffers]

    def warn_if_changed(self, held: Container[int]) -> None:
        for reference, trace in self._traces:
            module = reference()
            if module is not None and id(module) not in held and _trace(module) != trace:
                self._traces = []
                warnings.warn(
                    f"the buffers of a {type(module).__name__} outside the optimizer's model "
                    "change in this loop, and a resume would lose that: give its model to "
                    "track(), as in track(backbone=backbone), or say exact=False",
                    stacklevel=2,
                )
                return
