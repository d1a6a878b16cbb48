"""The components that a job's `tasks` make of one task's model."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from ..._errors import Invalid
from ._split import Component


def _paths(component: str, given: Any) -> list[str]:
    paths = given if isinstance(given, list) else [given]
    # The layers of an nn.Sequential have numbers for names.
    if not all(type(path) in (str, int) for path in paths):
        raise Invalid(f"component '{component}' must be a module's name, or a list of them")
    return [str(path) for path in paths]


def _gather(name: str, given: Any, trained: Mapping[str, nn.Parameter]) -> Component:
    shapes: dict[str, tuple[int, ...]] = {}
    for path in _paths(name, given):
        inside = [each for each in trained if not path or f"{each}.".startswith(f"{path}.")]
        if not inside:
            raise Invalid(f"component '{name}': the model has no trainable parameter in '{path}'")
        shapes |= {each: tuple(trained[each].shape) for each in inside}
    return Component(name, (0,), shapes)


def named_components(model: nn.Module, listed: Mapping[str, Any]) -> list[Component]:
    """`listed` has the modules or parameters of each. A tied parameter goes by its first name."""
    named = model.named_parameters()
    trained = {name: each for name, each in named if each.requires_grad and each.numel()}
    components = [_gather(name, given, trained) for name, given in listed.items()]
    for name in trained:
        holders = [each.name for each in components if name in each.shapes]
        if len(holders) != 1:
            found = " and ".join(holders) or "none"
            raise Invalid(f"parameter '{name}' must be in one component, but is in {found}")
    return components
