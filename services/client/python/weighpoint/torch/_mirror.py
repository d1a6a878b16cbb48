"""Moves gradients out of the parameters and weights into them, and notices others' writes."""

from collections.abc import Mapping
from typing import Any

import torch

from .._component import Component
from . import _cuda
from ._buckets import Bucket, cut, digest, flatten, same_bits, unflatten
from ._early import EarlyBucket
from ._parameters import Named, wire_dtype
from ._ranks import Ranks
from ._room import Room


class Mirror:
    """Holds this rank's share of the parameters in host memory, as they were last written.

    With `overlap` the next weights arrive in a second room, while the parameters are in use.
    """

    def __init__(self, component: Component, live: Named, ranks: Ranks, overlap: bool) -> None:
        self._ranks = ranks
        self._all = list(live.values())
        self._owners = ranks.owners([each.numel() for each in self._all])
        owned = zip(live, self._owners, strict=True)
        self.names = [name for name, owner in owned if owner == ranks.rank]
        self._share = [live[name] for name in self.names]
        self._gpus = {each.device for each in self._share if each.is_cuda}

        def room(dtypes: Any) -> Room:
            return Room(component, self.names, wire_dtype(dtypes), bool(self._gpus))

        self._gradients = room(getattr(each, "grad_dtype", each.dtype) for each in self._all)
        self._shown = room(each.dtype for each in self._all)
        self._incoming = room(each.dtype for each in self._all) if overlap else self._shown
        self._buckets: list[Bucket] = []
        self.follow_storage()
        self.capture()

    @property
    def incoming(self) -> Mapping[str, Any]:
        """Where show() expects the next weights."""
        self._incoming.wait()
        return self._incoming.all

    def follow_storage(self) -> None:
        """For when a parameter's `.data` was replaced by its like."""
        old = self._buckets
        self._buckets = list(cut([each.data for each in self._all], self._owners))
        for before, bucket in zip(old, self._buckets, strict=False):
            bucket.digest = before.digest
        own = [bucket for bucket in self._buckets if bucket.owner == self._ranks.rank]
        base = own[0].first if own else 0
        self._own = [(each, slice(each.first - base, each.span.stop - base)) for each in own]
        streams = {device: _cuda.side_stream(device) for device in {each.device for each in own}}
        self._early = {
            span.start: EarlyBucket(self._share[span], self._gradients, span, stream)
            for bucket, span in self._own
            if (stream := streams[bucket.device])
        }

    def _finish_copies(self) -> None:
        for device in self._gpus:
            torch.cuda.current_stream(device).synchronize()

    def _download(self, tensors: list[Any], room: Room, span: slice) -> None:
        """Those that are None are left out."""
        present = [each for each in tensors if each is not None]
        views = room.views[span]
        if len(present) < len(tensors):
            views = [view for view, each in zip(views, tensors, strict=True) if each is not None]
        elif present[0].is_cuda:
            views, present = [room.flat(span)], [flatten(present)]
        if present:
            torch._foreach_copy_(views, present, non_blocking=present[0].is_cuda)

    def capture(self) -> None:
        """Takes the parameters as they are now for unchanged."""
        self._shown.wait()
        for bucket, span in self._own:
            self._download(bucket.tensors, self._shown, span)
            if bucket.device.type != "cpu":
                bucket.digest = digest(flatten(bucket.tensors))
        self._finish_copies()

    def changed(self) -> set[str]:
        """The names in this share whose parameters something else has written new values to."""
        found = set()
        for bucket, span in self._own:
            if bucket.digest is None or not bucket.digest.equal(digest(flatten(bucket.tensors))):
                same = map(same_bits, bucket.tensors, self._shown.views[span])
                found |= {name for name, ok in zip(self.names[span], same, strict=True) if not ok}
        return found

    def take_gradients(self) -> Mapping[str, Any]:
        """They stay as they are until release_gradients()."""
        gradients = [each.grad for each in self._share]
        self._gradients.is_lent = True
        self._gradients.wait()
        for _, span in self._own:
            if not (span.start in self._early and self._early[span.start].end_step()):
                self._download(gradients[span], self._gradients, span)
        self._finish_copies()
        pairs = zip(self.names, gradients, strict=True)
        return self._gradients.select([name for name, each in pairs if each is not None])

    def release_gradients(self) -> None:
        self._gradients.is_lent = False

    def show(self) -> None:
        """Writes the incoming weights to the parameters, on all ranks. A GPU only queues that."""
        self._shown, self._incoming = self._incoming, self._shown
        for bucket, span in self._own:
            if bucket.device.type == "cpu":
                torch._foreach_copy_(bucket.tensors, self._shown.views[span])
            else:
                flat = self._shown.flat(span).to(bucket.device, non_blocking=bool(self._gpus))
                flat = flat.to(bucket.dtype)
                unflatten(flat, bucket.tensors)
                bucket.digest = digest(flat)
        if self._ranks.size > 1:
            for bucket in self._buckets:
                self._spread(bucket)
        for device in self._gpus:
            self._shown.hold(_cuda.fence(device))

    def _spread(self, bucket: Bucket) -> None:
        if bucket.owner == self._ranks.rank:
            self._ranks.broadcast(flatten(bucket.tensors), bucket.owner)
            return
        flat = torch.empty(bucket.elements, dtype=bucket.dtype, device=bucket.device)
        self._ranks.broadcast(flat, bucket.owner)
        unflatten(flat, bucket.tensors)
