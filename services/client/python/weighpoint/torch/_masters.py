"""The service's fp32 weights and moments, made to agree with what the optimizer holds now."""

from collections.abc import Container, Mapping
from typing import Any

import torch

from .._records import Counters, State
from ._buckets import same_bits
from ._definition import Options, unused_moments
from ._moments import Entry, from_entry
from ._parameters import Named


@torch.no_grad()
def copy_in(parameters: Named, weights: Mapping[str, Any]) -> None:
    for name, parameter in parameters.items():
        if name in weights:
            parameter.copy_(torch.as_tensor(weights[name], device="cpu"))


def differing(parameters: Named, weights: Mapping[str, Any]) -> set[str]:
    return {
        name
        for name, parameter in parameters.items()
        if name in weights and not same_bits(parameter.detach(), torch.from_numpy(weights[name]))
    }


def _adopt(parameter: torch.Tensor, master: Any) -> torch.Tensor:
    """An element that still is its master, rounded, keeps the master's further bits."""
    new = parameter.detach().cpu()
    if new.dtype == torch.float32:
        return new
    old = torch.from_numpy(master)
    return torch.where(old.to(new.dtype) == new, old, new)


def take_weights(
    state: State, parameters: Named, stored_as: Mapping[torch.Tensor, str], changed: Container[str]
) -> None:
    """Gives `state` exactly these tensors. Those that are new, or have a new shape, start anew."""
    weights, moments, counters = {}, {}, {}
    for name, parameter in parameters.items():
        old = stored_as.get(parameter, "")
        master = state.weights.get(old)
        if master is None or master.shape != parameter.shape:
            weights[name], moments[name], counters[name] = parameter, dict[str, Any](), Counters()
        else:
            weights[name] = _adopt(parameter, master) if name in changed else master
            moments[name], counters[name] = state.moments[old], state.counters[old]
    state.weights, state.moments, state.counters = weights, moments, counters


def take_entries(state: State, kind: str, entries: Mapping[str, Entry]) -> None:
    for name, entry in entries.items():
        state.moments[name], state.counters[name] = from_entry(kind, name, entry)


def fit_moments(state: State, definition: Options) -> None:
    """Drops the moments that the groups' options no longer call for."""
    kind = definition["type"]
    for group in definition["groups"]:
        unused = unused_moments(kind, group)
        for name in group["tensors"]:
            moments = state.moments[name]
            for moment in unused & moments.keys():
                del moments[moment]
            if kind == "sgd" and group.get("momentum") and "momentum_buffer" not in moments:
                state.counters[name] = Counters()  # its first gradient is not dampened
