"""Tells from their counts whether a loop's schedulers have yet to step."""

from collections.abc import Iterable
from typing import Any

import torch

from .._errors import Invalid


def check_tracked(optimizers: Iterable[torch.optim.Optimizer], objects: Iterable[Any]) -> None:
    """PyTorch's schedulers mark their optimizer's step. Any tracked object might hold one."""
    is_scheduled = any(hasattr(each.step, "_wrapped_by_lr_sched") for each in optimizers)
    if is_scheduled and all(isinstance(each, torch.GradScaler) for each in objects):
        raise Invalid(
            "the optimizer has a scheduler, which a resume would start again: say "
            "track(scheduler=scheduler), or exact=False if you restore it yourself"
        )


class Schedulers:
    """The one named `scheduler` may step with the optimizer, and any of them once a pass."""

    def __init__(self, objects: dict[str, Any]) -> None:
        self._main = objects.get("scheduler")
        self._all = [each for each in objects.values() if hasattr(each, "last_epoch")]
        self._after_steps: list[object] = []  # the main one's count, as each of the last ended
        self._leads = False  # it is stepped before the optimizer

    def _count(self) -> object:
        return getattr(self._main, "last_epoch", None)

    def _counts(self) -> list[int]:
        return [each.last_epoch for each in self._all]

    def start(self, pass_counts: list[int] | None) -> None:
        self._first_count = self._count()
        self._pass: object = None
        self.pass_counts = self._counts() if pass_counts is None else pass_counts

    def on_step(self) -> None:
        if not self._after_steps:
            self._leads = self._count() != self._first_count
        self._after_steps = [*self._after_steps[-2:], self._count()]

    def on_step_in(self, stepping: object) -> None:
        """Notes the counts at a pass's first step."""
        if stepping is not self._pass:
            self._pass, self.pass_counts = stepping, self._counts()

    @property
    def steps_seen(self) -> int:
        """In this run, up to three."""
        return len(self._after_steps)

    def owes_step(self) -> bool:
        """Whether the main one has followed each step, and has yet to follow the last."""
        counts = self._after_steps
        follows = len(set(counts)) == len(counts) > 1 and not self._leads
        return follows and counts[-1] == self._count()

    def owes_pass(self) -> bool:
        """Whether one has stood still since the first step of the last pass."""
        return any(old == new for old, new in zip(self.pass_counts, self._counts(), strict=True))
