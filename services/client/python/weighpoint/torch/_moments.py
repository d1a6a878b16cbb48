"""A tensor's optimizer state, between the service's form and that of PyTorch's state_dict."""

from typing import Any

import torch

from .._errors import Invalid
from .._records import Counters

Entry = dict[str, Any]

_FIRST_SCALAR = {"nadam": "mu_product", "adafactor": "RMS"}
_UNCOUNTED = ("sgd", "muon")  # their entries have no "step"


def to_entry(kind: str, moments: dict[str, Any], counters: Counters) -> Entry:
    """It is empty until the tensor has stepped, as PyTorch's is."""
    if not counters.steps:
        return {}
    entry: Entry = {}
    if kind not in _UNCOUNTED:
        steps = counters.steps
        entry["step"] = steps if kind == "adafactor" else torch.tensor(float(steps), device="cpu")
    if kind in _FIRST_SCALAR:
        entry[_FIRST_SCALAR[kind]] = torch.tensor(counters.scalars[0], device="cpu")
    for name, values in moments.items():
        if name != "last_update":
            entry[name] = torch.from_numpy(values)
    return entry


def from_entry(kind: str, name: str, entry: Entry) -> tuple[dict[str, Any], Counters]:
    moments = {key: value for key, value in entry.items() if value is not None}
    if not moments:
        return {}, Counters()
    try:
        steps = 1 if kind in _UNCOUNTED else int(moments.pop("step"))
        scalar = float(moments.pop(_FIRST_SCALAR[kind])) if kind in _FIRST_SCALAR else 0
    except KeyError as key:
        raise Invalid(f"the state of parameter {name!r} has no {key}") from None
    return moments, Counters(steps=steps, scalars=(scalar, 0))


def are_equal(ours: Entry, given: Entry) -> bool:
    """In their moments; a state_dict that was loaded may have its counters in other types."""
    moments = ours.keys() - {"step", *_FIRST_SCALAR.values()}
    return bool(ours) == bool(given) and all(
        torch.is_tensor(given.get(key)) and ours[key].equal(given[key].cpu()) for key in moments
    )


def signature(state: dict[torch.Tensor, Entry]) -> list[object]:
    """It changes when an entry is set, removed, or changed in place."""
    return [
        (id(parameter), key, (id(value), value._version) if torch.is_tensor(value) else value)
        for parameter, entry in state.items()
        for key, value in entry.items()
    ]
