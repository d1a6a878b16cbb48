"""CPU tensors that the library copies to and from a room, all in one call."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from .. import _c
from ._room import Room


class Pieces:
    """For a span of rooms like `room`. The library takes those that have the room's form."""

    def __init__(self, room: Room, span: slice) -> None:
        self._dtype = room.dtype
        self._sizes = [each.nbytes for each in room.views[span]]
        self._table = np.zeros((len(self._sizes), 2), np.uintp)  # of struct iovec
        self._table[:, 1] = self._sizes
        self._addresses = self._table[:, 0]
        self._offsets = np.cumsum(self._table[:, 1]) - self._table[:, 1]
        self._arguments = room.service, self._table.ctypes.data, len(self._table)
        self._start = room.offset(span)
        self.others: list[int] = []  # the positions of those that it leaves out

    def locate(self, tensors: Sequence[Any]) -> None:
        """They are dense, or None. Their memory must stay until the last call."""
        dtype = self._dtype
        addresses = [
            each.data_ptr()
            if type(each) is Tensor
            and each.dtype is dtype
            and each.is_cpu
            and each.is_contiguous()
            and each.nbytes == size
            and not each.is_neg()
            else 0
            for each, size in zip(tensors, self._sizes, strict=True)
        ]
        self._addresses[:] = addresses
        self.others = np.flatnonzero(self._addresses == 0).tolist() if 0 in addresses else []

    def _call(self, function: Any, room: Room) -> Any:
        run = room.address + self._start
        if self.others:
            self._addresses[self.others] = self._offsets[self.others] + np.uintp(run)
        return function(*self._arguments, run)

    def gather(self, room: Room) -> None:
        self._call(_c.gather, room)

    def scatter(self, room: Room) -> None:
        self._call(_c.scatter, room)

    def equal(self, room: Room) -> bool:
        return bool(self._call(_c.equal, room))
