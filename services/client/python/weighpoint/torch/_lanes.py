"""One bucket's ways between its parameters and the rooms, on the CPU and on other devices."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from ._arrival import Arrival
from ._buckets import Bucket, digest, flatten, same_bits, unflatten
from ._early import EarlyBucket
from ._pieces import Pieces
from ._room import Room


class Lane(Protocol):
    """A GPU's copies are only queued."""

    bucket: Bucket
    span: slice  # in the rooms

    def locate(self) -> None:
        """For when the bucket's tensors, or their memory, were replaced by their like."""

    def capture(self, shown: Room) -> None:
        """Takes the parameters as they are now for unchanged."""

    def may_differ(self, shown: Room) -> bool:
        """Whether they may not be as last shown or captured."""

    def take_gradients(self, gradients: Sequence[Any]) -> None:
        """Those that are None are left out."""

    def show(self, weights: Room) -> None: ...


def _copy(targets: Sequence[Tensor], sources: Sequence[Any], non_blocking: bool = False) -> None:
    pairs = [pair for pair in zip(targets, sources, strict=True) if pair[1] is not None]
    if pairs:
        into, present = map(list, zip(*pairs, strict=True))
        torch._foreach_copy_(into, present, non_blocking=non_blocking)


class HostLane:
    """PyTorch copies what the library cannot: tensors with gaps, or of another type."""

    def __init__(self, bucket: Bucket, span: slice, gradients: Room, weights: Room) -> None:
        self.bucket, self.span, self._room = bucket, span, gradients
        self._gradients, self._weights = Pieces(gradients, span), Pieces(weights, span)
        self.locate()

    def locate(self) -> None:
        self._weights.locate(self.bucket.tensors)

    def _others(
        self, pieces: Pieces, room: Room, tensors: Sequence[Any]
    ) -> tuple[list[Tensor], list[Any]]:
        """Their places in the room, and themselves."""
        places = [room.views[self.span.start + index] for index in pieces.others]
        return places, [tensors[index] for index in pieces.others]

    def capture(self, shown: Room) -> None:
        _copy(shown.views[self.span], self.bucket.tensors)

    def may_differ(self, shown: Room) -> bool:
        places, others = self._others(self._weights, shown, self.bucket.tensors)
        return not (self._weights.equal(shown) and all(map(same_bits, others, places)))

    def take_gradients(self, gradients: Sequence[Any]) -> None:
        self._gradients.locate(gradients)
        self._gradients.gather(self._room)
        if self._gradients.others:
            _copy(*self._others(self._gradients, self._room, gradients))

    def show(self, weights: Room) -> None:
        self._weights.scatter(weights)
        if self._weights.others:
            places, others = self._others(self._weights, weights, self.bucket.tensors)
            _copy(others, places)


class DeviceLane:
    """Tensors travel as one, and a checksum on the device stands for a comparison."""

    def __init__(
        self, bucket: Bucket, span: slice, gradients: Room, early: EarlyBucket | None
    ) -> None:
        self.bucket, self.span, self._room, self._early = bucket, span, gradients, early
        self.arrival: Arrival | None = None
        self._is_queued = bucket.device.type == "cuda"
        self._digest = torch.empty(0)  # of what the parameters were last known to hold

    def locate(self) -> None:
        pass

    def _download(self, tensors: Sequence[Any], room: Room) -> None:
        if any(each is None for each in tensors):
            _copy(room.views[self.span], tensors, self._is_queued)
        else:
            room.flat(self.span).copy_(flatten(tensors), non_blocking=self._is_queued)

    def capture(self, shown: Room) -> None:
        self._download(self.bucket.tensors, shown)
        self._digest = digest(flatten(self.bucket.tensors))

    def may_differ(self, shown: Room) -> bool:
        return not self._digest.equal(digest(flatten(self.bucket.tensors)))

    def take_gradients(self, gradients: Sequence[Any]) -> None:
        if not (self._early and self._early.end_step()):
            self._download(gradients, self._room)

    def show(self, weights: Room) -> None:
        flat = self.arrival.take() if self.arrival else None
        if flat is None:
            flat = weights.flat(self.span).to(self.bucket.device, non_blocking=self._is_queued)
        flat = flat.to(self.bucket.dtype)
        unflatten(flat, self.bucket.tensors)
        self._digest = digest(flat)
