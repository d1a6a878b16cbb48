"""Shows whether a resume computes the turn that the run before it computed next."""

import torch

from .._errors import Conflict
from ._parameters import Groups

_TENSORS, _ELEMENTS = 16, 64  # of each
_TOLERANCE = 0.1  # far above a GPU's rounding, and far below what another batch does


def sample_gradients(groups: Groups) -> torch.Tensor:
    found = [each.grad for group in groups for each in group["params"] if each.grad is not None]
    found = [each for each in found if each.layout is torch.strided and each.is_floating_point()]
    chosen = [each.detach().flatten() for each in found[:: len(found) // _TENSORS + 1]]
    pieces = [each[:: len(each) // _ELEMENTS + 1].to("cpu", torch.float64) for each in chosen]
    return torch.cat([*pieces, torch.zeros(0, dtype=torch.float64)])


def check_repeated(before: torch.Tensor, now: torch.Tensor) -> None:
    """Gradients that are not finite show nothing."""
    if before.shape != now.shape or (now - before).norm() > _TOLERANCE * before.norm():
        raise Conflict(
            "the first step after the resume has other gradients than it had before, so the loop "
            "depends on something that was not restored: a module, loader or generator that "
            "track() was not given, or a wrapper that reads the loader ahead. "
            "If the change is meant or harmless, say track(exact=False)"
        )
