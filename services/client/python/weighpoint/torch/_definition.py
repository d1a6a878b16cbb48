"""PyTorch's parameter groups as the service's `optimizer`."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from .._errors import Invalid, Unsupported
from ._parameters import Groups
from ._records import map_leaves
from ._roster import Roster

Options = dict[str, Any]

_REFUSED = ("capturable", "differentiable")
_NOT_SENT = ("lr", "foreach", "fused", *_REFUSED)


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, torch.Tensor) else value


def _plain(value: Any) -> Any:
    return value if isinstance(value, float | int) else map_leaves(value, _number)


def read_options(groups: Groups, keys: Iterable[str]) -> list[Options]:
    """Each group's values for the optimizer's own `keys`, but for the rate."""
    for key in _REFUSED:
        if any(group.get(key) for group in groups):
            raise Unsupported(f"{key}=True cannot work with a step that runs in the service")
    sent = [key for key in keys if key not in _NOT_SENT]
    return [
        {key: _plain(group[key]) for key in sent if group.get(key) is not None} for group in groups
    ]


def read_rates(groups: Groups) -> list[float]:
    """For the groups of define(), of which the last is the frozen one."""
    rates = [0.0 if group.get("relative_step") else _number(group["lr"]) for group in groups]
    for rate in rates:  # a delayed step would be refused too late
        if rate is None or not 0 <= rate < math.inf:
            raise Invalid(f"lr must be a number of 0 or more, not {rate}")
    return [*rates, 0.0]


def define(kind: str, groups: Groups, options: list[Options], roster: Roster) -> Options:
    """Frozen parameters form a last group, which has no state."""
    listed = []
    for own, rate, names in zip(options, read_rates(groups), roster.members, strict=False):
        with_rate = own if own.get("relative_step") else {**own, "lr": rate}
        listed.append({**with_rate, "tensors": [name for name in names if name in roster.live]})
    return {"type": kind, "groups": [*listed, {"frozen": True, "tensors": list(roster.frozen)}]}


def split(definition: Mapping[str, Any]) -> tuple[list[list[str]], list[Options]]:
    """Each group's tensors, and its options as from read_options()."""
    groups = definition.get("groups", ())
    options = [{k: v for k, v in each.items() if k not in ("lr", "tensors")} for each in groups]
    return [group["tensors"] for group in groups], options[:-1]


def unused_moments(kind: str, options: Options) -> set[str]:
    """Those that an optimizer of this kind keeps only with other options."""
    momentum = bool(options.get("momentum"))
    unused = {
        "max_exp_avg_sq": not options.get("amsgrad"),
        "momentum_buffer": kind == "sgd" and not momentum,
        "exp_avg": kind == "adafactor" and "beta1" not in options,
        "last_update": "beta1" in options
        or (kind == "sgd" and momentum and not options.get("nesterov")),
    }
    return {name for name, is_unused in unused.items() if is_unused}
