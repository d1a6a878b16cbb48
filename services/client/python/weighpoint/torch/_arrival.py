"""Brings a delayed step's weights to a GPU while the loop computes on those before.

They go to memory of their own, which no code of the loop can see. The two streams meet twice: the
copy follows the last read of that memory, and the next read follows the copy.
"""

from contextlib import suppress

import torch

from . import _cuda
from ._room import Room


class Arrival:
    """For one span of a room. A turn is expect(), fetch() and take(), never two at once."""

    def __init__(self, room: Room, span: slice, stream: _cuda.SideStream) -> None:
        self._span, self._stream = span, stream
        self._staged = torch.empty_like(room.flat(span), device=stream.device)
        self._is_fetched = False
        stream.keep(self._staged)

    def expect(self) -> None:
        """On the loop's thread, before anything writes to the room that is to be fetched."""
        self._is_fetched = False
        self._stream.follow()

    def fetch(self, room: Room) -> None:
        """On any thread, once the room has the weights."""
        source = room.flat(self._span)
        room.hold(self._stream.queue(lambda: self._staged.copy_(source, non_blocking=True)))
        self._is_fetched = True

    def take(self) -> torch.Tensor | None:
        """On the loop's thread: the weights, for its stream to read, if they were fetched."""
        is_fetched, self._is_fetched = self._is_fetched, False
        if is_fetched:
            self._stream.lead()
        return self._staged if is_fetched else None


def make_arrivals(room: Room, spans: list[slice], device: torch.device) -> list[Arrival]:
    """Empty unless the GPU has twice their memory to spare, beyond all that PyTorch has taken."""
    stream = _cuda.side_stream(device)
    if stream and stream.free_bytes() >= 2 * sum(room.flat(span).nbytes for span in spans):
        with suppress(torch.OutOfMemoryError):
            return [Arrival(room, span, stream) for span in spans]
    return []
