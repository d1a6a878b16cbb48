"""The parts of a model that the service steps, and those that a job's `tasks` name."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..._errors import Invalid


@dataclass(frozen=True)
class Component:
    name: str
    users: tuple[int, ...]  # stages
    shapes: dict[str, tuple[int, ...]]  # by tensor

    @staticmethod
    def of(name: str, tensors: Mapping[str, Tensor], users: tuple[int, ...] = (0,)) -> "Component":
        return Component(name, users, {key: tuple(each.shape) for key, each in tensors.items()})

    def sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes.values()]

    def copy_values(self, model: nn.Module, into: Tensor) -> None:
        parameters = dict(model.named_parameters())
        if self.shapes:
            torch.cat([parameters[name].detach().flatten() for name in self.shapes], out=into)


def trained_parameters(model: nn.Module) -> dict[str, nn.Parameter]:
    named = model.named_parameters()
    return {name: each for name, each in named if each.requires_grad and each.numel()}


def _paths(component: str, given: Any) -> list[str]:
    paths = given if isinstance(given, list) else [given]
    # The layers of an nn.Sequential have numbers for names.
    if not all(type(path) in (str, int) for path in paths):
        raise Invalid(f"component '{component}' must be a module's name, or a list of them")
    return [str(path) for path in paths]


def _gather(name: str, given: Any, trained: Mapping[str, nn.Parameter]) -> Component:
    tensors: dict[str, Tensor] = {}
    for path in _paths(name, given):
        inside = [each for each in trained if not path or f"{each}.".startswith(f"{path}.")]
        if not inside:
            raise Invalid(f"component '{name}': the model has no trainable parameter in '{path}'")
        tensors |= {each: trained[each] for each in inside}
    return Component.of(name, tensors)


def named_components(model: nn.Module, listed: Mapping[str, Any]) -> list[Component]:
    """`listed` has the modules or parameters of each. A tied parameter goes by its first name."""
    trained = trained_parameters(model)
    components = [_gather(name, given, trained) for name, given in listed.items()]
    for name in trained:
        holders = [each.name for each in components if name in each.shapes]
        if len(holders) != 1:
            found = " and ".join(holders) or "none"
            raise Invalid(f"parameter '{name}' must be in one component, but is in {found}")
    return components
