"""Sends gradients to the host while backward still runs, and finds out later if that was right.

Nothing tells which backward is a step's last, or whether the loop will change a gradient after it.
So a bucket leaves when it has had as many gradients as in the step before. It counts only if its
tensors are untouched by the step, and have the checksum of the very bits that were sent.
"""

import functools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from . import _cuda
from ._buckets import digest, flatten
from ._room import Room

_LONGEST_PAUSE = 1024  # steps


class _Sent(NamedTuple):
    versions: list[tuple[int, int]]
    digest: list[torch.Tensor]  # filled on the side stream


def _versions(gradients: Sequence[torch.Tensor]) -> list[tuple[int, int]]:
    return [(each.data_ptr(), each._version) for each in gradients]


def _arrive(bucket: "weakref.ref[EarlyBucket]", _parameter: torch.Tensor) -> None:
    if alive := bucket():
        alive.count_gradient()


def _remove(hooks: list[Any]) -> None:
    for hook in hooks:
        hook.remove()


class EarlyBucket:
    """Parameters on one GPU, whose gradients go to a span of the room."""

    def __init__(
        self, parameters: list[torch.Tensor], room: Room, span: slice, stream: _cuda.SideStream
    ) -> None:
        self._parameters, self._room, self._span, self._stream = parameters, room, span, stream
        self._arrived = self._expected = 0
        self._sent: _Sent | None = None
        self._pause, self._next_pause = 0, 1  # in steps, after a copy that was in vain
        hook = torch.compiler.disable(functools.partial(_arrive, weakref.ref(self)))  # type: ignore[no-untyped-call]
        hooks = [
            each.register_post_accumulate_grad_hook(hook)  # type: ignore[no-untyped-call]
            for each in parameters
            if each.requires_grad
        ]
        weakref.finalize(self, _remove, hooks).atexit = False

    def _gradients(self) -> list[torch.Tensor] | None:
        """None unless all are there, dense and alike."""
        found = [each.grad for each in self._parameters if each.grad is not None]
        kinds = {(each.layout, each.dtype, each.device == self._stream.device) for each in found}
        is_plain = bool(found) and kinds == {(torch.strided, found[0].dtype, True)}
        return found if is_plain and len(found) == len(self._parameters) else None

    def count_gradient(self) -> None:
        self._arrived += 1
        is_due = self._arrived == self._expected and not self._pause and not self._room.is_lent
        if is_due and (gradients := self._gradients()):
            self._send([each.detach() for each in gradients])

    def _send(self, gradients: list[torch.Tensor]) -> None:
        sent = _Sent(_versions(gradients), [])

        def copy() -> None:
            # The checksum and the host get the same bits, whatever writes to the gradients.
            flat = flatten(gradients) if len(gradients) > 1 else flatten(gradients).clone()
            checksum = digest(flat)
            self._room.flat(self._span).copy_(flat, non_blocking=True)
            sent.digest.append(checksum)

        try:
            fence = self._stream.run(copy, gradients)
        except torch.OutOfMemoryError:
            self._pause = _LONGEST_PAUSE
            return
        if fence:
            self._room.hold(fence)
            self._sent = sent

    def end_step(self) -> bool:
        """Whether the room, which must be at rest, has these gradients as they are now."""
        sent, self._sent = self._sent, None
        self._expected, self._arrived = self._arrived, 0
        if sent is None:
            self._pause = max(self._pause - 1, 0)
            return False
        gradients = self._gradients()
        if (
            gradients
            and _versions(gradients) == sent.versions
            and sent.digest[0].equal(digest(flatten(gradients)))
        ):
            self._next_pause = 1
            return True
        self._pause, self._next_pause = self._next_pause, min(2 * self._next_pause, _LONGEST_PAUSE)
        return False
