"""The buffers of the model that has an optimizer's parameters, such as batch statistics."""

import warnings
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from .._errors import Invalid
from ._discovery import all_modules, name_modules, state_dict_paths
from ._parameters import Named, checksum
from ._records import Record

# A larger one is most often a constant, as a mask or quantized weights are.
_LARGEST_SMALL = 1 << 16  # elements

Slot = tuple[nn.Module, str]
Noted = dict[Slot, Tensor]


def _is_plain(tensor: Tensor) -> bool:
    is_dense = type(tensor) in (Tensor, nn.Parameter) and tensor.layout is torch.strided
    return is_dense and not (tensor.is_meta or tensor.is_quantized)


def tensors_of(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Those that its state_dict has. The others are caches."""
    for name, tensor in module._buffers.items():
        is_cache = name in module._non_persistent_buffers_set
        if tensor is not None and not is_cache and _is_plain(tensor):
            yield name, tensor


def _put(slot: Slot, values: Tensor) -> None:
    module, name = slot
    present = dict(module._buffers.items()).get(name)  # TorchScript's table has no get()
    if present is None:
        module._buffers[name] = values.to(next(module.parameters(), values).device, copy=True)
    elif not _is_plain(present) or present.shape != values.shape or present.is_inference():
        module._buffers[name] = values.to(present.device, copy=True)
    elif not present.cpu().equal(values.to(present.dtype)):  # an expanded one cannot be written
        present.detach().copy_(values)


def _shown(key: str) -> str:
    return repr(key.split("/", 2)[2].lstrip("."))


class Buffers:
    """Commits hold the small ones and those that have changed, and a checksum of the others."""

    def __init__(self, parameters: Named) -> None:
        self._constant: dict[Slot, int] = {}
        self._changing: set[Slot] = set()  # of the large ones
        self._resumed: Record | None = None  # until the first step
        self._has_stepped = False
        self._paths: dict[nn.Module, str] | None = None
        self.find(parameters, all_modules(parameters))

    def find(self, parameters: Named, modules: list[nn.Module]) -> None:
        """Again, for a model that has been wrapped or has gained parameters."""
        self.modules = name_modules(modules, parameters)
        self._parameters, self._paths = parameters, None
        for _, slot, tensor in self._present():
            is_new = slot not in self._constant and slot not in self._changing
            if is_new and tensor.numel() > _LARGEST_SMALL:
                self._constant[slot] = checksum(tensor)
        self._restore(only_missing=True)

    def follow(self, parameters: Named) -> None:
        if list(map(id, self._parameters.values())) != list(map(id, parameters.values())):
            self.find(parameters, all_modules(parameters))

    def _present(self) -> Iterator[tuple[str, Slot, Tensor]]:
        for path, module in self.modules.items():
            if module._buffers:
                for name, tensor in tensors_of(module):
                    yield f"{path}.{name}", (module, name), tensor

    def ids(self) -> set[int]:
        return {id(tensor) for _, _, tensor in self._present()}

    def note(self) -> Noted:
        """Copies of those that may change."""
        return {
            slot: tensor.detach().clone()
            for _, slot, tensor in self._present()
            if slot not in self._constant
        }

    def differ_from(self, noted: Noted) -> bool:
        return any(
            slot not in noted
            or noted[slot].device != tensor.device
            or not noted[slot].equal(tensor)
            for _, slot, tensor in self._present()
            if slot not in self._constant
        )

    def _look_for_changes(self) -> None:
        for _, slot, tensor in self._present():
            if slot in self._constant and checksum(tensor) != self._constant[slot]:
                del self._constant[slot]
                self._changing.add(slot)

    def on_step(self) -> None:
        if not self._has_stepped:
            self._has_stepped = True
            self._look_for_changes()
        if self._resumed and (missing := self._missing["values"]):
            warnings.warn(
                f"the commit has buffers that this model lacks, such as {_shown(min(missing))}",
                stacklevel=2,
            )
        self._resumed = None

    def record(self, noted: Noted | None) -> Record:
        """What a commit holds: the buffers as they were `noted`, or as they are."""
        if noted is None or self._has_stepped:
            self._look_for_changes()
        parts = self._missing if self._resumed else {"values": {}, "constant": {}}
        record = {name: dict(part) for name, part in parts.items()}
        for key, slot, tensor in self._present():
            if slot in self._constant:
                record["constant"][key] = self._constant[slot]
            else:
                record["values"][key] = (
                    (noted or {}).get(slot, tensor).detach().to("cpu", copy=True)
                )
        return record

    def as_in_state_dict(self, record: Record) -> Named:
        """The values that a record holds."""
        named = {}
        for key, (module, name), _ in self._present():
            self._paths = self._paths or state_dict_paths(
                [*self.modules.values()], self._parameters
            )
            if key in record["values"] and module in self._paths:
                named[f"{self._paths[module]}.{name}".lstrip(".")] = record["values"][key]
        return named

    def resume(self, record: Record | None) -> None:
        self._resumed = record
        self._restore(only_missing=False)

    def resume_again(self) -> None:
        """Undoes what a trial forward, or DDP's broadcast, has done since."""
        self._restore(only_missing=False)

    def _restore(self, only_missing: bool) -> None:
        if not self._resumed:
            return
        wanted = self._missing if only_missing else self._resumed
        self._missing: Record = {"values": {}, "constant": {}}
        for part, missing in self._missing.items():
            for key, stored in wanted[part].items():
                path, _, name = key.rpartition(".")
                module = self.modules.get(path)
                if module is None:
                    missing[key] = stored
                elif part == "values":
                    if self._constant.pop((module, name), None) is not None:
                        self._changing.add((module, name))
                    _put((module, name), stored)
                elif self._constant.get((module, name), stored) != stored:
                    raise Invalid(
                        f"the large buffer {_shown(key)} never changed, so commits do not hold "
                        "it, and it now starts with other values: make it as before"
                    )
