"""A stage's parameters, whose values lie wherever the runtime has them for the present pass."""

import functools
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.utils import checkpoint

from .. import _cuda
from ._components import Component
from ._parcels import tensor_at
from ._patches import patched
from ._sums import Sums
from ._values import Absent

_SETS_ON_GPU = 2  # forwards use one, and backwards another


class _Loaded(NamedTuple):
    flat: Tensor
    tensors: list[Tensor]  # empty until its first use


class _Reference(NamedTuple):
    """What autograd keeps in place of weights, which may have moved when backward comes."""

    part: "_Part"
    shape: torch.Size
    strides: tuple[int, ...]
    offset: int


def _precision_of(parameter: Tensor, dtype: torch.dtype) -> torch.dtype:
    """Normalizations need their scales in the type of their statistics."""
    if not parameter.is_floating_point():
        return parameter.dtype
    return dtype if parameter.dim() > 1 else torch.float32


def _absent_parameter(name: str, real: Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
    absent = Absent(f"parameter '{name}'", real.shape, dtype, device)
    vars(absent)["_is_param"] = True  # how a subclass of Tensor counts as an nn.Parameter
    return absent.requires_grad_(real.requires_grad)


class _Part:
    """One component."""

    def __init__(
        self, parameters: list[nn.Parameter], dtype: torch.dtype, device: torch.device
    ) -> None:
        self._parameters, self._dtype, self._device = parameters, dtype, device
        self._sizes = [parameter.numel() for parameter in parameters]
        self._loaded: dict[tuple[int, int], _Loaded] = {}  # the latest is last
        self._sets = _SETS_ON_GPU
        self._stream = _cuda.side_stream(device)
        self._gradients: Sequence[Tensor] = ()
        self._gradients_address = 0
        self._has_gradient: Any = None
        self._sums = Sums(device)
        self.flat = torch.empty(0)
        for index, parameter in enumerate(parameters):
            parameter.data = torch.empty(
                (), dtype=_precision_of(parameter, dtype), device=device
            ).expand(parameter.shape)
            parameter.register_post_accumulate_grad_hook(functools.partial(self._collect, index))  # type: ignore[no-untyped-call]

    def bind(self, address: int, weights_id: int) -> None:
        key = (weights_id, 0 if self._stream else address)
        loaded = self._loaded.pop(key, None)
        if loaded is None:
            self._make_room()
            loaded = _Loaded(self._at(address).to(self._device, copy=bool(self._stream)), [])
        if not loaded.tensors:
            pieces = self._cut(loaded.flat)
            loaded.tensors.extend(each.to(_precision_of(each, self._dtype)) for each in pieces)
        self._loaded[key] = loaded
        if loaded.flat is not self.flat:
            self.flat = loaded.flat
            for parameter, tensor in zip(self._parameters, loaded.tensors, strict=True):
                parameter.data = tensor

    def bind_gradients(self, address: int, has_gradient: Any, summing: int) -> None:
        self._has_gradient = has_gradient
        if address != self._gradients_address:
            self._gradients_address = address
            self._gradients = self._cut(tensor_at(address, sum(self._sizes), torch.float32))
        self._sums.begin_backward(self._gradients, summing)

    def _cut(self, flat: Tensor) -> list[Tensor]:
        pieces = zip(flat.split_with_sizes(self._sizes), self._parameters, strict=True)
        return [piece.view(parameter.shape) for piece, parameter in pieces]

    def _at(self, address: int) -> Tensor:
        return tensor_at(address, sum(self._sizes), self._dtype)

    def _make_room(self) -> None:
        if len(self._loaded) >= self._sets:
            del self._loaded[next(iter(self._loaded))]

    def prefetch(self, address: int | None, weights_id: int, sets: int) -> None:
        """After bind(): loads other weights beside a backward, which end_backward() ends."""
        if not (self._stream and address) or (weights_id, 0) in self._loaded:
            return
        self._sets = max(sets, _SETS_ON_GPU)
        self._make_room()
        source = self._at(address)
        flat = torch.empty_like(source, device=self._device)
        if self._stream.run(functools.partial(flat.copy_, source, non_blocking=True), [flat]):
            self._loaded[weights_id, 0] = _Loaded(flat, [])

    def end_backward(self) -> None:
        self._sums.end_backward()
        if self._stream:
            self._stream.finish()

    def _collect(self, index: int, parameter: Tensor) -> None:
        if parameter.grad is not None:
            self._sums.add(index, parameter.grad)
            self._has_gradient[index] = True
            parameter.grad = None


class Weights:
    def __init__(
        self,
        model: nn.Module,
        components: Sequence[Component],
        names: Collection[str],
        dtype: torch.dtype,
        device: torch.device,
    ) -> None:
        """Takes the values out of the model, except for the frozen parameters among `names`."""
        parameters = dict(model.named_parameters())
        self._parts = [
            _Part([parameters.pop(name) for name in component.shapes], dtype, device)
            for component in components
        ]
        self._by_address: dict[int, _Part] = {}
        absent = {}
        for name, parameter in parameters.items():
            precision = _precision_of(parameter, dtype)
            if name in names:
                parameter.data = parameter.data.to(device, precision)
            else:
                absent[parameter] = _absent_parameter(name, parameter, precision, device)
        for module in model.modules():
            for attribute, own in module._parameters.items():
                module._parameters[attribute] = absent.get(own, own)  # type: ignore[arg-type, assignment]

    def bind(self, addresses: Any, ids: Any) -> None:
        for index, part in enumerate(self._parts):
            part.bind(addresses[index], ids[index])
        self._by_address = {part.flat.data_ptr(): part for part in self._parts if part.flat.numel()}

    def bind_gradients(self, step: Any) -> None:
        """Unless the wp_pass has its gradients due now, end_backward() must follow."""
        for index, part in enumerate(self._parts):
            part.bind_gradients(step.gradients[index], step.has_gradient[index], step.summing)

    def prefetch(self, step: Any) -> None:
        for index, part in enumerate(self._parts):
            part.prefetch(step.next_weights[index], step.next_weights_id[index], step.weight_sets)

    def end_backward(self) -> None:
        for part in self._parts:
            part.end_backward()

    @contextmanager
    def kept_from_other_hooks(self) -> Iterator[None]:
        """A model's own `saved_tensors_hooks` would hold the weights where they lie now."""
        enter = saved_tensors_hooks.__enter__

        def enter_behind_references(own: saved_tensors_hooks) -> None:
            if type(own).__module__ == checkpoint.__name__:  # it keeps none, and counts them all
                return enter(own)

            def pack(tensor: Tensor) -> Any:
                return self._refer(tensor) or own.pack_hook(tensor)

            def unpack(packed: Any) -> Tensor:
                return (self.unpack if type(packed) is _Reference else own.unpack_hook)(packed)

            return enter(saved_tensors_hooks(pack, unpack))

        with patched(saved_tensors_hooks, __enter__=enter_behind_references):
            yield

    def pack(self, tensor: Tensor) -> Any:
        """For `saved_tensors_hooks`."""
        return self._refer(tensor) or (tensor.detach(), tensor._version)

    def _refer(self, tensor: Tensor) -> _Reference | None:
        if type(tensor) in (Tensor, nn.Parameter) and tensor.layout is torch.strided:
            part = self._by_address.get(tensor.untyped_storage().data_ptr())
            if part and tensor.dtype is part.flat.dtype:
                return _Reference(part, tensor.shape, tensor.stride(), int(tensor.storage_offset()))
        return None

    @staticmethod
    def unpack(packed: Any) -> Tensor:
        if type(packed) is _Reference:
            return packed.part.flat.as_strided(packed.shape, packed.strides, packed.offset)
        tensor: Tensor = packed[0]
        if tensor._version != packed[1]:  # with hooks, autograd does not check this itself
            raise RuntimeError(
                f"a tensor of shape {list(tensor.shape)} that backward needs was changed in place"
            )
        return tensor
