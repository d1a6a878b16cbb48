"""Moves gradients out of the parameters and weights into them, and notices others' writes."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import torch

from .._component import Component
from . import _cuda
from ._arrival import Arrival, make_arrivals
from ._buckets import Bucket, cut, flatten, same_bits, unflatten
from ._early import EarlyBucket
from ._lanes import DeviceLane, HostLane, Lane
from ._parameters import Named, wire_dtype
from ._ranks import Ranks
from ._room import Room

_SETTLING_STEPS = 2  # after which PyTorch holds as much of a GPU's memory as the loop needs


def _are_alike(first: torch.Tensor, second: torch.Tensor) -> bool:
    return (first.shape, first.dtype, first.device) == (second.shape, second.dtype, second.device)


class Mirror:
    """Holds this rank's share of the parameters in host memory, as they were last written.

    With `overlap` the next weights arrive in a second room, while the parameters are in use.
    """

    def __init__(self, component: Component, live: Named, ranks: Ranks, overlap: bool) -> None:
        self._ranks = ranks
        self._all = list(live.values())
        owners = ranks.owners([each.numel() for each in self._all])
        self.names = [name for name, owner in zip(live, owners, strict=True) if owner == ranks.rank]
        self._share = [live[name] for name in self.names]
        self._gpus = {each.device for each in self._share if each.is_cuda}

        def room(dtypes: Any) -> Room:
            return Room(component, self.names, wire_dtype(dtypes), bool(self._gpus))

        self._gradients = room(getattr(each, "grad_dtype", each.dtype) for each in self._all)
        self._shown = room(each.dtype for each in self._all)
        self._incoming = room(each.dtype for each in self._all) if overlap else self._shown
        self._buckets = list(cut([each.data for each in self._all], owners))
        self._lanes = self._make_lanes()
        self._arrivals: list[Arrival] = []
        self._steps = 0
        self.capture()

    def _make_lanes(self) -> list[Lane]:
        own = [bucket for bucket in self._buckets if bucket.owner == self._ranks.rank]
        streams = {device: _cuda.side_stream(device) for device in {each.device for each in own}}
        lanes: list[Lane] = []
        for bucket in own:
            span = slice(bucket.first - own[0].first, bucket.span.stop - own[0].first)
            stream = streams[bucket.device]
            share = self._share[span]
            early = EarlyBucket(share, self._gradients, span, stream) if stream else None
            if early or bucket.device.type != "cpu":
                lanes.append(DeviceLane(bucket, span, self._gradients, early))
            else:
                lanes.append(HostLane(bucket, span, self._gradients, self._shown))
        return lanes

    def follow_storage(self) -> None:
        """For when parameters have other memory. One whose form has changed is not followed."""
        for bucket in self._buckets:
            pairs = zip(bucket.tensors, self._all[bucket.span], strict=True)
            bucket.tensors = [new.data if _are_alike(old, new) else old for old, new in pairs]
        for lane in self._lanes:
            lane.locate()

    def _finish_copies(self) -> None:
        for device in self._gpus:
            torch.cuda.current_stream(device).synchronize()

    def capture(self) -> None:
        """Takes the parameters as they are now for unchanged."""
        self._shown.wait()
        for lane in self._lanes:
            lane.capture(self._shown)
        self._finish_copies()

    def changed(self) -> set[str]:
        """The names in this share whose parameters something else has written new values to."""
        found = set()
        for lane in self._lanes:
            if lane.may_differ(self._shown):
                same = map(same_bits, lane.bucket.tensors, self._shown.views[lane.span])
                pairs = zip(self.names[lane.span], same, strict=True)
                found |= {name for name, is_same in pairs if not is_same}
        return found

    def take_gradients(self) -> Mapping[str, Any]:
        """They stay as they are until release_gradients()."""
        gradients = list(map(attrgetter("grad"), self._share))
        self._gradients.is_lent = True
        self._gradients.wait()
        for lane in self._lanes:
            lane.take_gradients(gradients[lane.span])
        self._finish_copies()
        if type(None) not in map(type, gradients):
            return self._gradients.all
        pairs = zip(self.names, gradients, strict=True)
        return self._gradients.select([name for name, each in pairs if each is not None])

    def release_gradients(self) -> None:
        self._gradients.is_lent = False

    def open_incoming(self) -> Mapping[str, Any]:
        """Where the service is to write the weights for the next show()."""
        self._incoming.wait()
        for arrival in self._arrivals:
            arrival.expect()
        return self._incoming.all

    def send_ahead(self) -> None:
        """On any thread, once they are there: starts their way to the GPUs."""
        for arrival in self._arrivals:
            arrival.fetch(self._incoming)

    def _make_arrivals(self) -> None:
        lanes = [lane for lane in self._lanes if isinstance(lane, DeviceLane)]
        for device in {lane.bucket.device for lane in lanes}:
            there = [lane for lane in lanes if lane.bucket.device == device]
            arrivals = make_arrivals(self._incoming, [lane.span for lane in there], device)
            for lane, arrival in zip(there, arrivals, strict=False):
                lane.arrival = arrival
            self._arrivals += arrivals

    def show(self) -> None:
        """Writes the incoming weights to the parameters, on all ranks. A GPU only queues that."""
        self._shown, self._incoming = self._incoming, self._shown
        for lane in self._lanes:
            lane.show(self._shown)
        if self._ranks.size > 1:
            for bucket in self._buckets:
                self._spread(bucket)
        for device in self._gpus:
            self._shown.hold(_cuda.fence(device))
        self._steps += 1
        if self._steps == _SETTLING_STEPS and self._incoming is not self._shown:
            self._make_arrivals()

    def _spread(self, bucket: Bucket) -> None:
        if bucket.owner == self._ranks.rank:
            self._ranks.broadcast(flatten(bucket.tensors), bucket.owner)
            return
        flat = torch.empty(bucket.elements, dtype=bucket.dtype, device=bucket.device)
        self._ranks.broadcast(flat, bucket.owner)
        unflatten(flat, bucket.tensors)
