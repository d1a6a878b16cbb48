"""An optimizer's parameters: their names on the service, and those that cannot go there."""

import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from .._errors import Invalid, Unsupported
from .._tensors import Dtype, Shape

Groups = list[dict[str, Any]]
Named = dict[str, torch.Tensor]

DTYPES: dict[Any, Dtype] = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}


def wire_dtype(dtypes: Iterable[torch.dtype | None]) -> torch.dtype:
    """The narrowest that holds them all."""
    only, *others = set(dtypes) or {None}
    return only if only in DTYPES and only and not others else torch.float32


def checksum(tensor: torch.Tensor) -> int:
    """Of the values, since a write through .data leaves no other trace."""
    return zlib.crc32(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)


def refuse_wrapper(wrapper: str) -> Unsupported:
    return Unsupported(f"{wrapper} shards parameters and steps them its own way; use DDP instead")


def _check_whole(name: str, parameter: torch.Tensor) -> None:
    kinds = {kind.__name__ for kind in type(parameter).__mro__}
    if "FlatParameter" in kinds or getattr(parameter, "_fsdp_flattened", False):
        raise refuse_wrapper("FSDP")
    if "DTensor" in kinds:
        raise refuse_wrapper("FSDP2, like all that makes a DTensor,")
    if hasattr(parameter, "ds_id") or hasattr(parameter, "_hp_mapping"):
        raise refuse_wrapper("DeepSpeed")
    if parameter.layout != torch.strided or parameter.is_meta or is_lazy(parameter):
        raise Unsupported(f"parameter {name!r} is sparse, or has no data yet")


def name_parameters(groups: Groups) -> list[Named]:
    """For each group. A parameter with no name of its own goes by its number in state_dict."""
    result: list[Named] = []
    taken: set[str] = set()
    for group in groups:
        parameters = group["params"]
        if len(set(parameters)) < len(parameters):
            raise Unsupported("a group lists a parameter twice; list a tied one once")
        result.append({})
        for position, parameter in enumerate(parameters):
            name = group["param_names"][position] if "param_names" in group else str(len(taken))
            if name in taken:
                name += f"#{len(taken)}"
            _check_whole(name, parameter)
            taken.add(name)
            result[-1][name] = parameter
    return result


def all_parameters(groups: Groups) -> Named:
    return {name: each for named in name_parameters(groups) for name, each in named.items()}


def check_shapes(parameters: Named, shapes: Mapping[str, Shape], component: str) -> None:
    for name, parameter in parameters.items():
        if name not in shapes:
            raise Invalid(f"component {component!r} has no parameter {name!r}")
        if tuple(parameter.shape) != shapes[name]:
            raise Invalid(
                f"parameter {name!r} has shape {tuple(parameter.shape)}, "
                f"but {shapes[name]} in component {component!r}"
            )
