"""What a training loop holds besides weights and moments, as of the end of a turn."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch

from .._errors import Invalid
from . import _random
from ._place import Place, generators_of
from ._records import Record, check_storable, snapshot

if TYPE_CHECKING:
    from ._optimizer import Optimizer


def _buffers(module: torch.nn.Module) -> Record:
    entries = module.state_dict(keep_vars=True).items()
    return {key: value for key, value in entries if not isinstance(value, torch.nn.Parameter)}


class Loop:
    """From Optimizer.track. `step`, `epoch` and `batch` count what is done.

    A commit holds the loop as it was between two turns. With a loader that is when the first batch
    after a step is asked for. Without one, the forward pass may have begun before we hear of it, so
    what it changes (random state, buffers) is noted as a step ends, and what changes after a step
    (scheduler, scaler) as the next begins.
    """

    def __init__(
        self, optimizer: "Optimizer", loader: Iterable[Any] | None, objects: dict[str, Any]
    ) -> None:
        self._optimizer = optimizer
        self._generators = generators_of(loader)
        self._modules: dict[str, torch.nn.Module] = {}
        self._others: dict[str, Any] = {}
        for name, each in objects.items():
            if isinstance(each, torch.Generator):
                self._generators.append(each)
            elif isinstance(each, torch.nn.Module):
                self._modules[name] = each
            elif hasattr(each, "state_dict") and hasattr(each, "load_state_dict"):
                self._others[name] = each
                check_storable(name, snapshot(each.state_dict()))
            else:
                raise Invalid(f"{name} has no state_dict and load_state_dict to be tracked by")
        self._names = sorted([*objects, *(["loader"] if loader is not None else [])])
        self._place = None
        if loader is not None:
            self._place = Place(loader, self._generators, self._on_fetch, self._on_batch)
        self._noted: Record = {}
        self._is_in_turn = False
        self._scheduler_counts: list[object] = []  # as each of the last steps ended
        self._scheduler_leads = False  # it is stepped before the optimizer

    def __repr__(self) -> str:
        return f"<weighpoint.torch.Loop step={self.step} epoch={self.epoch} batch={self.batch}>"

    @property
    def step(self) -> int:
        return self._optimizer.steps

    @property
    def epoch(self) -> int:
        """Whole passes over the loader."""
        return self._place.epoch if self._place else 0

    @property
    def batch(self) -> int:
        """Batches of the pass under way."""
        return self._place.batch if self._place else 0

    def _changed_by_forward(self) -> Record:
        buffers = {name: snapshot(_buffers(each)) for name, each in self._modules.items()}
        return {"random": _random.capture(self._generators), "buffers": buffers}

    def _groups(self) -> list[Record]:
        return [group for each in self._optimizer._with_followers() for group in each.param_groups]

    def _changed_after_step(self) -> Record:
        groups = [
            {key: value for key, value in group.items() if key not in ("params", "param_names")}
            for group in self._groups()
        ]
        objects = {name: each.state_dict() for name, each in self._others.items()}
        return {"groups": snapshot(groups), "objects": snapshot(objects)}

    def _now(self) -> Record:
        place = self._place.state() if self._place else None
        parts = self._changed_by_forward() | self._changed_after_step()
        return {"names": self._names, "place": place, **parts}

    def _on_fetch(self) -> None:
        if not self._is_in_turn:
            self._noted = self._now()

    def _on_batch(self) -> None:
        self._is_in_turn = True

    def _scheduler_count(self) -> object:
        return getattr(self._others.get("scheduler"), "last_epoch", None)

    def on_step(self) -> None:
        self._is_in_turn = False
        if not self._scheduler_counts:
            self._scheduler_leads = self._scheduler_count() != self._first_count
        self._scheduler_counts = [*self._scheduler_counts[-2:], self._scheduler_count()]
        if self._place:
            self._place.has_stepped = True
        else:
            self._noted = self._changed_by_forward()

    def awaits_scheduler(self) -> bool:
        """Whether the scheduler has followed each step, and has yet to follow the last."""
        counts = self._scheduler_counts
        follows = len(set(counts)) == len(counts) > 1 and not self._scheduler_leads
        return follows and not self._is_in_turn and counts[-1] == self._scheduler_count()

    def state(self, in_step: bool) -> Record | None:
        """As of the last turn's end. None in a second step on one batch, which has no such end."""
        if self._is_in_turn:
            return self._noted
        if not in_step:
            return self._now()
        return None if self._place else self._now() | self._noted

    def start(self, state: Record | None) -> None:
        """Goes back to a commit's `state`, if any, and follows the loop from there."""
        if state and state["names"] != self._names:
            raise Invalid(f"the commit tracks {state['names']}, and this loop {self._names}")
        if self._place:
            self._place.attach()
        if state:
            self._restore(state)
        self._first_count = self._scheduler_count()
        self._noted = self._changed_by_forward()

    def stop(self) -> None:
        if self._place:
            self._place.detach()

    def _restore(self, state: Record) -> None:
        for name, each in self._others.items():
            each.load_state_dict(state["objects"][name])
        for name, module in self._modules.items():
            module.load_state_dict(state["buffers"][name], strict=False)
        for group, saved in zip(self._groups(), state["groups"], strict=False):
            group.update(saved)
        _random.restore(state["random"], self._generators)
        if self._place:
            self._place.restore(state["place"], state["random"])
