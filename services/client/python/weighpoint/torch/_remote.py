"""A module that `weighpoint worker --serve` computes. docs/serving.md is the manual."""

import ctypes
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from .. import _c_modules as _c
from .._calls import Owned, array, invoke, text
from .._errors import Conflict, Invalid
from .._service import connect_options
from ._schema import TYPES, Schema, count_rows, with_gradients


class RemoteModule(nn.Module):
    """It has no parameters: in training mode, backward teaches the server's.

    `options` are `timeout`, `reconnect` and the credentials, as for `weighpoint.connect`.
    Threads may share it.
    """

    def __init__(self, address: str, **options: Any) -> None:
        super().__init__()
        self.address = address
        handle = invoke(_c.connect, text("an address", address), connect_options(**options))
        self._handle = Owned(handle, _c.free)
        info = self.info()
        self.inputs: list[Schema] = info.inputs
        self.outputs: list[Schema] = info.outputs
        self._learns = info.step_every > 0

    def info(self) -> SimpleNamespace:
        """The schemas, and the counts that the API's ModuleInfo has under the same names."""
        found = _c.ModuleInfo()
        invoke(_c.describe, self._handle, found)
        return SimpleNamespace(
            inputs=_read_schemas(found.inputs[: found.input_count]),
            outputs=_read_schemas(found.outputs[: found.output_count]),
            **{name: getattr(found, name) for name in _c.COUNTS},
        )

    def forward(self, *inputs: Tensor) -> Any:
        """One tensor, or a tuple of several, on the first input's device."""
        rows = count_rows(self.inputs, inputs)
        is_asked = any(each.requires_grad for each in inputs)
        keeps = torch.is_grad_enabled() and (is_asked or (self.training and self._learns))
        # So that backward comes here even if nothing before this module needs a gradient.
        anchor = torch.empty(0, requires_grad=True) if keeps and not is_asked else None
        outputs = _Remote.apply(self, rows, keeps, anchor, *inputs)  # type: ignore[no-untyped-call]
        return outputs[0] if len(outputs) == 1 else outputs

    def extra_repr(self) -> str:
        return self.address


def _read_schemas(found: Sequence[Any]) -> list[Schema]:
    types = list(TYPES.values())
    return [
        Schema(each.name.decode(errors="replace"), types[each.type], tuple(each.shape[: each.rank]))
        for each in found
    ]


def _to_wire(schema: Schema, tensor: Tensor) -> Tensor:
    # An operation gives up the GIL even if it has nothing to do, and other threads then take it.
    is_plain = type(tensor) is Tensor and tensor.is_cpu and tensor.layout is torch.strided
    if is_plain and tensor.dtype is schema.dtype and tensor.is_contiguous() and not tensor.is_neg():
        return tensor
    sent = tensor.detach().to_dense().resolve_neg().to("cpu", schema.dtype).contiguous()
    if sent.dtype != tensor.dtype and not sent.is_floating_point() and sent.ne(tensor.cpu()).any():
        raise Invalid(f"'{schema.name}' has a number that {schema.dtype} cannot hold")
    return sent


def _from_wire(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor if device.type == "cpu" else tensor.to(device)


def _room(schemas: Sequence[Schema], rows: int) -> list[Tensor]:
    return [torch.empty(rows, *each.shape, dtype=each.dtype, device="cpu") for each in schemas]


def _describe(given: Sequence[Tensor], results: Sequence[Tensor]) -> _c.ModuleData:
    sent, received = (
        array(_c.Array, [_c.Array(each.data_ptr(), each.nbytes) for each in tensors])
        for tensors in (given, results)
    )
    return _c.ModuleData(sent, len(sent), received, len(received))


class _Ticket:
    """The server keeps a forward for as long as autograd does."""

    def __init__(self, handle: Owned) -> None:
        self.number = ctypes.c_uint64()
        self._handle = handle

    def __del__(self) -> None:
        if self.number and self._handle.value:
            _c.release(self._handle, self.number)


class _Remote(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, remote: RemoteModule, rows: int, keeps: bool, _anchor: Any, *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.remote, ctx.rows, ctx.ticket = remote, rows, _Ticket(remote._handle)
        ctx.devices = [each.device for each in inputs]
        given = list(map(_to_wire, remote.inputs, inputs))
        outputs = _room(remote.outputs, rows)
        if rows:
            options = _c.ForwardOptions(rows, remote.training)
            ticket = ctx.ticket.number if keeps else None
            invoke(_c.forward, remote._handle, options, _describe(given, outputs), ticket)
        return tuple(_from_wire(each, ctx.devices[0]) for each in outputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        remote = ctx.remote
        pairs = zip(remote.outputs, d_outputs, strict=True)
        given = [_to_wire(schema, each) for schema, each in pairs if schema.dtype.is_floating_point]
        d_inputs = _room(with_gradients(remote.inputs), ctx.rows)
        if ctx.rows:
            if not ctx.ticket.number:
                raise Conflict("a RemoteModule's forward has one backward: add the losses up first")
            invoke(_c.backward, remote._handle, ctx.ticket.number, _describe(given, d_inputs))
            ctx.ticket.number.value = 0
        found = iter(d_inputs)
        places = zip(remote.inputs, ctx.devices, strict=True)
        moved = [
            _from_wire(next(found), on) if each.dtype.is_floating_point else None
            for each, on in places
        ]
        return None, None, None, None, *moved
