"""A PyTorch module's passes for `weighpoint worker --serve`, as serving.h describes them."""

import ctypes
import math
import random
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..._errors import Invalid
from .._schema import TYPES, Schema, count_rows, with_gradients
from ._buffers import Buffers, BufferState
from ._components import Component
from ._parcels import Claim, align, tensor_at
from ._plain_state import PlainState
from ._seeds import Purpose, get_states, seed_all, seed_of
from ._task import Modes
from ._weights import Weights

_HEADER_BYTES = 64  # of a bundle
_COUNTS = struct.Struct("<QQ")  # end a state: its joint passes, and its plain values' bytes
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by size


@dataclass
class Served:
    """The first dimension of all that the module takes and gives is the batch's."""

    module: nn.Module
    example: Tensor | tuple[Tensor, ...]  # of its arguments, with any number of rows

    def schemas(self) -> tuple[list[Schema], list[Schema]]:
        """Of the inputs and the outputs."""
        inputs = _describe("input", _as_tuple(self.example))
        examples = [each.to("cpu", copy=True) for each in _as_tuple(self.example)]
        rows = count_rows(inputs, examples)
        modes, buffers, plain = Modes(self.module), Buffers(self.module), PlainState(self.module)
        modes.set(training=False)
        with torch.no_grad(), buffers.replaced_by(buffers.copy()):
            results = _as_tuple(self.module(*examples))
        plain.undo_but_for_caches()
        modes.set(training=True)
        outputs = _describe("output", results)
        count_rows(outputs, results, rows)
        return inputs, outputs


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _describe(kind: str, tensors: Sequence[Any]) -> list[Schema]:
    for each in tensors:
        if not isinstance(each, Tensor) or each.dtype not in TYPES.values():
            found = each.dtype if isinstance(each, Tensor) else type(each).__name__
            known = ", ".join(map(str, TYPES.values()))
            raise Invalid(f"a served module's {kind}s must be tensors of {known}, not {found}")
    return [Schema(f"{kind}{i}", each.dtype, (*each.shape[1:],)) for i, each in enumerate(tensors)]


def _bundle_sizes(schemas: Sequence[Schema], rows: int) -> list[int]:
    return [align(rows * math.prod(each.shape) * each.dtype.itemsize) for each in schemas]


def _bundle_at(address: int, schemas: Sequence[Schema]) -> list[Tensor]:
    rows = ctypes.c_int64.from_address(address).value
    tensors = []
    address += _HEADER_BYTES
    for (_, dtype, shape), size in zip(schemas, _bundle_sizes(schemas, rows), strict=True):
        tensors.append(tensor_at(address, rows * math.prod(shape), dtype).view(rows, *shape))
        address += size
    return tensors


def _read(bundle: Any, schemas: Sequence[Schema]) -> list[Tensor]:
    return _bundle_at(ctypes.addressof(bundle.data.contents), schemas)


def _claim(claim: Claim, schemas: Sequence[Schema], rows: int) -> list[Tensor]:
    return _bundle_at(claim(_HEADER_BYTES + sum(_bundle_sizes(schemas, rows))), schemas)


class _Graph(NamedTuple):
    """A forward that autograd has recorded."""

    conditions: tuple[Any, ...]
    inputs: list[Tensor]
    outputs: tuple[Tensor, ...]

    def is_of(self, conditions: tuple[Any, ...], inputs: Sequence[Tensor]) -> bool:
        pairs = zip(map(_bits, self.inputs), map(_bits, inputs), strict=True)
        return conditions == self.conditions and all(torch.equal(*pair) for pair in pairs)


def _bits(tensor: Tensor) -> Tensor:
    return tensor.detach().view(_INTEGERS[tensor.itemsize])


class ServedStage:
    """A `step` is a wp_pass. The module is of no other use afterwards."""

    def __init__(
        self,
        module: nn.Module,
        schemas: tuple[list[Schema], list[Schema]],
        component: Component,
        seed: int,
        dtype: torch.dtype,
        device: torch.device,
    ) -> None:
        self._module, self._seed, self._dtype, self._device = module, seed, dtype, device
        self._inputs, self._outputs = schemas
        names = {name for name, _ in module.named_parameters()}
        self._weights = Weights(module, [component], names, dtype, device)
        self._buffers = BufferState(Buffers(module), 0, device)
        self._plain = PlainState(module)
        self._modes = Modes(module)
        self._norms = [each for each in module.modules() if isinstance(each, _BatchNorm)]
        # Forwards that drew random numbers or normalized over their batch. It seeds the next.
        self._joint_passes = 0
        self._last: _Graph | None = None  # spares the next pass a forward, if it is the backward

    def save(self) -> bytes:
        """The buffers come first, where `weighpoint export` looks for them."""
        plain = self._plain.save()
        return self._buffers.save() + plain + _COUNTS.pack(self._joint_passes, len(plain))

    def restore(self, saved: bytes) -> None:
        self._joint_passes, plain_bytes = _COUNTS.unpack(saved[-_COUNTS.size :])
        start = len(saved) - _COUNTS.size - plain_bytes
        if self._plain.restore(saved[start : -_COUNTS.size]):
            self._last = None
        self._buffers.restore([saved[:start]])

    def forward(self, step: Any, claim: Claim) -> None:
        self._last = None
        inputs = self._begin(step)
        before = self._random_state()
        if step.will_repeat:
            with torch.no_grad():
                outputs = self._call(inputs)
        else:
            self._last = self._record(self._conditions(step), inputs)
            outputs = self._last.outputs
            self.restore(self.save())  # or buffers would chain each graph to the one before
        if name := self._buffers.find_overflow():
            raise Invalid(f"these inputs would leave a NaN or an infinity in the buffer '{name}'")
        mixes_rows = any(each.training or each.running_mean is None for each in self._norms)
        self._joint_passes += mixes_rows or self._random_state() != before
        for room, each in zip(_claim(claim, self._outputs, len(inputs[0])), outputs, strict=True):
            room.copy_(each.detach())

    def backward(self, step: Any, claim: Claim) -> None:
        _, inputs, outputs = self._graph_for(step)
        leaves = [each for each in inputs if each.requires_grad]
        given = _read(step.d_output, with_gradients(self._outputs))
        pairs = zip((each for each in outputs if each.is_floating_point()), given, strict=True)
        roots = [(root, each.to(self._device)) for root, each in pairs if root.requires_grad]
        teaches = bool(step.gradients[0])
        if teaches:
            self._weights.bind_gradients(step)
        if roots and (teaches or leaves):
            tensors, gradients = zip(*roots, strict=True)
            torch.autograd.backward(tensors, gradients, inputs=None if teaches else leaves)
        rooms = _claim(claim, with_gradients(self._inputs), len(inputs[0]))
        for room, leaf in zip(rooms, leaves, strict=True):
            room.zero_() if leaf.grad is None else room.copy_(leaf.grad)

    def _graph_for(self, step: Any) -> _Graph:
        graph, self._last = self._last, None
        inputs, conditions = self._begin(step), self._conditions(step)
        if graph and graph.is_of(conditions, inputs):
            return graph
        del graph  # its memory serves for the new one
        return self._record(conditions, inputs)

    def _conditions(self, step: Any) -> tuple[Any, ...]:
        """All that a forward depends on, besides its inputs."""
        return step.evaluates, step.weights[0], step.weights_id[0], self.save()

    def _record(self, conditions: tuple[Any, ...], inputs: list[Tensor]) -> _Graph:
        with torch.enable_grad():
            # Clones, since the module may work in place.
            given = [each.requires_grad_(each.is_floating_point()).clone() for each in inputs]
            return _Graph(conditions, inputs, self._call(given))

    def _begin(self, step: Any) -> list[Tensor]:
        self._modes.set(training=not step.evaluates)
        self._weights.bind(step.weights, step.weights_id)
        seed_all(seed_of(self._seed, Purpose.TRAIN, self._joint_passes))
        # Copies: the runtime keeps the inputs, and the module may change them or hold on to them.
        return [each.to(self._device, copy=True) for each in _read(step.input, self._inputs)]

    def _call(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        self._plain.begin_forward()
        is_mixed = self._dtype is not torch.float32
        with torch.autocast(self._device.type, torch.bfloat16, is_mixed, cache_enabled=False):
            outputs = _as_tuple(self._module(*inputs))
        count_rows(self._outputs, outputs, len(inputs[0]))
        return outputs

    def _random_state(self) -> tuple[Any, ...]:
        _, keys, *rest = np.random.get_state()
        states = [each.numpy().tobytes() for each in get_states(self._device)]
        return states, random.getstate(), np.asarray(keys).tobytes(), rest
