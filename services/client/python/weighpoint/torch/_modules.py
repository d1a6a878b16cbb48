"""What tracked modules hold besides the parameters of the loop's optimizers."""

from collections.abc import Container, Iterable

import torch
from torch.nn.parameter import is_lazy

from .._errors import Invalid
from ._parameters import Named, checksum
from ._records import Record, snapshot


def _buffers(module: torch.nn.Module, held: Container[int]) -> Record:
    return {
        key: value
        for key, value in module.state_dict(keep_vars=True).items()
        if not isinstance(value, torch.nn.Parameter)
        and not is_lazy(value)
        and id(value) not in held
    }


class Modules:
    """Of their other parameters, commits hold all but the frozen ones that have never changed."""

    def __init__(self, named: dict[str, torch.nn.Module], owned: Iterable[torch.Tensor]) -> None:
        self._named = named
        seen = set(owned)
        self._copies = {  # such as an average, which changes after a step
            name
            for name, module in named.items()
            if (parameters := set(module.parameters())) and seen.isdisjoint(parameters)
        }
        self.has_models = len(self._copies) < len(named)
        self._kept: Named = {}
        self._frozen: Named = {}
        for name, module in named.items():
            for key, each in module.named_parameters(name):
                if each not in seen:
                    (self._kept if each.requires_grad else self._frozen)[key] = each
                    seen.add(each)
        self.checksums = {key: checksum(each) for key, each in self._frozen.items()}

    @property
    def change_after_steps(self) -> bool:
        """As far as is known."""
        return bool(self._kept)

    def ids(self) -> set[int]:
        return {id(each) for module in self._named.values() for each in module.modules()}

    def buffers(self, of_copies: bool, held: Container[int] = ()) -> Record:
        """But for the tensors with the ids that are `held` elsewhere."""
        chosen = [name for name in self._named if (name in self._copies) == of_copies]
        return {name: snapshot(_buffers(self._named[name], held)) for name in chosen}

    def _keep(self, keys: Iterable[str]) -> None:
        for key in list(keys):
            self._kept[key] = self._frozen.pop(key)
            del self.checksums[key]

    def look_for_changes(self) -> None:
        self._keep(key for key, old in self.checksums.items() if checksum(self._frozen[key]) != old)

    def parameters(self, owned: Iterable[torch.Tensor]) -> Named:
        """Those to keep. An optimizer may have been given some of them since."""
        taken = set(owned) if self._kept else set()
        return {key: each for key, each in self._kept.items() if each not in taken}

    def restore(self, buffers: Record, parameters: Named, checksums: dict[str, int]) -> None:
        if unknown := parameters.keys() - self._kept.keys() - self._frozen.keys():
            raise Invalid(f"the commit has a parameter {min(unknown)!r} that this loop lacks")
        self._keep(parameters.keys() & self._frozen.keys())
        for key, stored in checksums.items():
            if self.checksums.get(key, stored) != stored:
                raise Invalid(
                    f"the frozen parameter {key!r} never changed, so commits do not hold it, and "
                    "it now starts with other values: make it as before, ahead of the optimizer"
                )
        for name, module in self._named.items():
            module.load_state_dict(buffers[name], strict=False)
        with torch.no_grad():
            for key, values in parameters.items():
                self._kept[key].copy_(values)
