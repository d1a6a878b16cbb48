"""A model's buffers, such as batch statistics: what training changes besides the weights."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

import safetensors.torch
import torch
from torch import Tensor, nn


class Buffers:
    """Goes by name, because a module may put another tensor in a buffer's place."""

    def __init__(self, model: nn.Module, names: Collection[str] | None = None) -> None:
        first_names = {id(tensor): name for name, tensor in model.named_buffers()}
        self._places: dict[str, list[tuple[dict[str, Tensor | None], str]]] = {}
        for path, tensor in model.named_buffers(remove_duplicate=False):
            name = first_names[id(tensor)]
            if names is None or name in names:
                module, _, attribute = path.rpartition(".")
                place = (model.get_submodule(module)._buffers, attribute)
                self._places.setdefault(name, []).append(place)

    def get(self) -> dict[str, Tensor]:
        found = {name: table[key] for name, ((table, key), *_) in self._places.items()}
        return {name: tensor for name, tensor in found.items() if tensor is not None}

    def copy(self) -> dict[str, Tensor]:
        return {name: tensor.detach().clone() for name, tensor in self.get().items()}

    def differing_from(self, others: Mapping[str, Tensor]) -> dict[str, Tensor]:
        found = self.get().items()
        return {name: each for name, each in found if not torch.equal(each, others[name])}

    def put(self, tensors: Mapping[str, Tensor]) -> None:
        """Ignores those that are not its own."""
        for name, tensor in tensors.items():
            for table, key in self._places.get(name, ()):
                table[key] = tensor

    @contextmanager
    def replaced_by(self, tensors: Mapping[str, Tensor]) -> Iterator[None]:
        own = self.get()
        self.put(tensors)
        try:
            yield
        finally:
            self.put(own)


def read_state(saved: bytes) -> dict[str, Tensor]:
    return safetensors.torch.load(saved) if saved else {}


class BufferState:
    """A stage's state in a commit: those of its buffers that differ from a new model's.

    It takes them to the device.
    """

    def __init__(self, buffers: Buffers, stage: int, device: torch.device) -> None:
        self._buffers, self._stage, self._device = buffers, stage, device
        buffers.put({name: each.to(device) for name, each in buffers.get().items()})
        self._first = buffers.copy()

    def find_overflow(self) -> str | None:
        """The name of a buffer that was finite at first, and no longer is."""
        for name, each in self._buffers.differing_from(self._first).items():
            if not each.isfinite().all() and self._first[name].isfinite().all():
                return name
        return None

    def save(self) -> bytes:
        found = self._buffers.differing_from(self._first).items()
        changed = {name: each.detach().to("cpu", copy=True).contiguous() for name, each in found}
        return safetensors.torch.save(changed) if changed else b""

    def restore(self, stages: Sequence[bytes]) -> None:
        state = dict(self._first)
        # Its own comes last: a normalization that two stages call has statistics on each.
        for saved in (*stages, *stages[self._stage : self._stage + 1]):
            state |= read_state(saved)
        self._put({name: state[name] for name in self._first})

    def average(self, replicas: Sequence[bytes]) -> None:
        """Whole numbers, such as a count of batches, become the first replica's."""
        states = [read_state(saved) for saved in replicas]
        means = {}
        for name in {name for state in states for name in state}:
            values = torch.stack([state.get(name, self._first[name]).cpu() for state in states])
            means[name] = values.mean(0) if values.is_floating_point() else values[0]
        self._put(means)

    def _put(self, tensors: Mapping[str, Tensor]) -> None:
        self._buffers.put(
            {name: each.to(self._device, copy=True) for name, each in tensors.items()}
        )
