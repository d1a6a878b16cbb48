"""Cuts, and what follows from them: each stage's layers and tensors, and the components."""

import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np
from torch import nn

from ..._errors import Invalid
from . import _c
from ._components import Component, trained_parameters
from ._intercept import module_of
from ._relay import Border
from ._surveyor import Survey

LOOP_CALLS = 3  # a module that is called so often is taken to be in a loop
UNSEEN_VALUES = 2**23  # the most that every stage holds in case a later batch needs them


def balance(costs: Sequence[float], stages: int) -> list[int]:
    """Each stage's first position."""
    given, firsts = np.array(costs, np.float64), np.empty(stages + 1, np.uintp)
    if not _c.balance(given.ctypes.data, len(given), stages, firsts.ctypes.data):
        raise Invalid(f"{len(given)} layers cannot make {stages} stages")
    return [int(first) for first in firsts[:-1]]


def _position(survey: Survey, cut: str) -> int:
    for position, layer in enumerate(survey.layers):
        if layer.name == cut or layer.name.startswith(f"{cut}."):
            return position
    raise Invalid(f"pipeline.cuts: the model does not call '{cut}' as a layer")


def safe_starts(survey: Survey) -> list[int]:
    """None parts the uses of a changing buffer, or the last round of a loop that may run longer."""
    layers = survey.layers
    calls = Counter(module_of(layer.name) for layer in layers)
    last_calls = {f"{module}@{count}" for module, count in calls.items() if count >= LOOP_CALLS}
    unsafe = {
        position
        for position in range(1, len(layers))
        if {layers[position - 1].name, layers[position].name} <= last_calls
    }
    for name in survey.changed_buffers:
        if uses := [position for position, layer in enumerate(layers) if name in layer.tensors]:
            unsafe.update(range(uses[0] + 1, uses[-1] + 1))
    return [position for position in range(len(layers)) if position not in unsafe]


def _choose_starts(survey: Survey, stages: int) -> list[int]:
    costs, safe = [layer.cost for layer in survey.layers], safe_starts(survey)
    if len(safe) < stages:
        return balance(costs, stages)
    runs = [sum(costs[start:end]) for start, end in itertools.pairwise([*safe, len(costs)])]
    return [safe[run] for run in balance(runs, stages)]


def find_starts(survey: Survey, stages: int, cuts: Sequence[str]) -> list[int]:
    if not cuts:
        return _choose_starts(survey, stages)
    starts = [0, *(_position(survey, cut) for cut in cuts)]
    for cut, (before, start) in zip(cuts, itertools.pairwise(starts), strict=True):
        if start <= before:
            raise Invalid(
                f"pipeline.cuts: the stage before '{cut}' would have no layer; "
                "name the cuts in the order in which the model calls them"
            )
    return starts


class Split:
    def __init__(self, model: nn.Module, survey: Survey, starts: Sequence[int]) -> None:
        self.survey, self.starts = survey, list(starts)
        self._ends = [*starts[1:], len(survey.layers)]
        self.users = self._find_users(model)  # by parameter or buffer: the stages that have it
        self.components = self._gather(model)

    def cuts(self) -> list[str]:
        return [self.survey.layers[start].name for start in self.starts[1:]]

    def border(self, stage: int) -> Border:
        earlier = self.survey.layers[: self._ends[stage]]
        later = self.survey.layers[self._ends[stage] :]
        needed = {key for layer in later for key in layer.keys}
        spent = {key for layer in earlier for key in layer.keys} - needed
        return Border({layer.name for layer in later}, spent)

    def check_buffers(self) -> None:
        for name in sorted(self.survey.changed_buffers):
            if len(self.users[name]) > 1:
                raise Invalid(
                    f"training changes the buffer '{name}', and the stages {self.users[name]} "
                    "use it; choose pipeline.cuts that keep its uses together"
                )

    def _find_users(self, model: nn.Module) -> dict[str, tuple[int, ...]]:
        seen: dict[str, set[int]] = {}
        for stage, (start, end) in enumerate(zip(self.starts, self._ends, strict=True)):
            for layer in self.survey.layers[start:end]:
                for name in layer.tensors:
                    seen.setdefault(name, set()).add(stage)
        # A branch that the survey did not take may come on any stage.
        tensors = (*model.named_parameters(), *model.named_buffers())
        unseen = {name: each.numel() for name, each in tensors if name not in seen}
        if sum(unseen.values()) <= UNSEEN_VALUES:
            seen |= {name: set(range(len(self.starts))) for name in unseen}
        users = {}
        for named in (model.named_parameters(), model.named_buffers()):
            last: tuple[int, ...] = (0,)
            for name, _ in named:
                # Past that bound, an unseen one goes with the one defined before it.
                users[name] = last = tuple(sorted(seen[name])) if name in seen else last[-1:]
        return users

    def _gather(self, model: nn.Module) -> list[Component]:
        stages = range(len(self.starts))
        by_users: dict[tuple[int, ...], dict[str, nn.Parameter]] = {
            (stage,): {} for stage in stages
        }
        for name, parameter in trained_parameters(model).items():
            by_users.setdefault(self.users[name], {})[name] = parameter
        names = itertools.chain(
            map("stage{}".format, stages), map("shared{}".format, itertools.count())
        )
        return [Component.of(next(names), own, users) for users, own in by_users.items()]
