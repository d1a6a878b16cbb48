"""PyTorch's parameter groups as the service's `optimizer`."""

from collections.abc import Container, Iterable, Mapping
from typing import Any

import torch

from .._errors import Invalid, Unsupported
from ._parameters import Groups, Named
from ._records import map_leaves

Options = dict[str, Any]

_REFUSED = ("capturable", "differentiable")
_NOT_SENT = ("lr", "foreach", "fused", *_REFUSED)


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, torch.Tensor) else value


def read_options(groups: Groups, keys: Iterable[str]) -> list[Options]:
    """Each group's values for the optimizer's own `keys`, but for the rate."""
    for key in _REFUSED:
        if any(group.get(key) for group in groups):
            raise Unsupported(f"{key}=True cannot work with a step that runs in the service")
    sent = [key for key in keys if key not in _NOT_SENT]
    return [
        {key: map_leaves(group[key], _number) for key in sent if group.get(key) is not None}
        for group in groups
    ]


def read_rates(groups: Groups) -> list[float]:
    """For the groups of define(), of which the last is the frozen one."""
    rates = []
    for group in groups:
        if group.get("relative_step"):
            rates.append(0.0)
        elif group["lr"] is None:
            raise Invalid("lr is None, which needs relative_step=True")
        else:
            rates.append(_number(group["lr"]))
    return [*rates, 0.0]


def define(
    kind: str, groups: Groups, options: list[Options], named: list[Named], live: Container[str]
) -> Options:
    """Parameters that are not `live` get no state."""
    listed = []
    for own, rate, names in zip(options, read_rates(groups), named, strict=False):
        with_rate = own if own.get("relative_step") else {**own, "lr": rate}
        listed.append({**with_rate, "tensors": [name for name in names if name in live]})
    frozen = [name for names in named for name in names if name not in live]
    return {"type": kind, "groups": [*listed, {"frozen": True, "tensors": frozen}]}


def split(definition: Mapping[str, Any]) -> tuple[list[list[str]], list[Options]]:
    """Each group's tensors, and its options as from read_options()."""
    groups = definition.get("groups", ())
    options = [{k: v for k, v in each.items() if k not in ("lr", "tensors")} for each in groups]
    return [group["tensors"] for group in groups], options[:-1]


def live_names(definition: Mapping[str, Any]) -> set[str]:
    groups = definition.get("groups", ())
    return {name for group in groups if not group.get("frozen") for name in group["tensors"]}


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
