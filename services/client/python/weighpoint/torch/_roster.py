"""The parameters of an optimizer that the service steps, as they were at one moment."""

import itertools
import operator
import sys
from collections.abc import Iterable

import torch

from .._errors import Unsupported
from ._parameters import DTYPES, Groups, Named, name_parameters, refuse_wrapper


def _addresses(parameters: list[torch.Tensor]) -> list[int]:
    return [each.data_ptr() for each in parameters]


def _check_apart(parameters: Named) -> None:
    """PyTorch would step shared memory once for each. Those with gaps may interleave."""
    places = sorted(
        (str(each.device), each.data_ptr(), name)
        for name, each in parameters.items()
        if each.numel()
    )
    for (device, start, name), (next_device, next_start, other) in itertools.pairwise(places):
        size = parameters[name].nbytes if parameters[name].is_contiguous() else 1
        if device == next_device and start and next_start < start + size:
            raise Unsupported(
                f"parameters {name!r} and {other!r} share memory: tie them by using one Parameter "
                "in both places, or give PyTorch's own optimizer to weighpoint.torch.Durable"
            )


def _check_dtypes(parameters: Named) -> None:
    for name, parameter in parameters.items():
        if parameter.dtype not in DTYPES:
            raise Unsupported(
                f"parameter {name!r} is {parameter.dtype}; the service steps float32, bfloat16 "
                "and float16, and weighpoint.torch.Durable takes any type"
            )


class Roster:
    """The `live` ones have optimizer state: those that have ever required or had a gradient."""

    def __init__(self, groups: Groups, live: Iterable[torch.Tensor] = ()) -> None:
        named = name_parameters(groups)
        self.members = [list(group) for group in named]
        self.all = {name: each for group in named for name, each in group.items()}
        _check_dtypes(self.all)
        self.names = {each: name for name, each in self.all.items()}
        kept = set(live)
        self.live = {
            name: each
            for name, each in self.all.items()
            if each.requires_grad or each.grad is not None or each in kept
        }
        self.frozen = {name: each for name, each in self.all.items() if name not in self.live}
        _check_apart(self.live)
        self._places = [(list(each["params"]), _addresses(each["params"])) for each in groups]
        self._forms = {name: (id(p), p.shape, p.dtype, p.device) for name, p in self.all.items()}

    def _is_in_place(self, groups: Groups) -> bool:
        return len(groups) == len(self._places) and all(
            _addresses(group["params"]) == addresses
            and all(map(operator.is_, group["params"], parameters))
            for group, (parameters, addresses) in zip(groups, self._places, strict=True)
        )

    def updated(self, groups: Groups, with_state: Iterable[torch.Tensor] = ()) -> "Roster":
        """Itself if nothing has changed, which is quick to tell."""
        live = {*with_state, *(each for each in self.frozen.values() if each.grad is not None)}
        if not live and self._is_in_place(groups):
            return self
        new = Roster(groups, [*live, *self.live.values()])
        if "deepspeed" in sys.modules and self.names.keys() - new.names.keys():
            raise refuse_wrapper("DeepSpeed")  # it puts flat partitions in their place
        return new

    def reformed(self, before: "Roster") -> set[str]:
        """The names that stand for another tensor, or for one of another shape, type or device."""
        return {name for name, form in self._forms.items() if form != before._forms.get(name)}

    def is_like(self, before: "Roster") -> bool:
        """Whether at most the tensors' storage differs."""
        return (
            self.members == before.members
            and self.live.keys() == before.live.keys()
            and not self.reformed(before)
        )
