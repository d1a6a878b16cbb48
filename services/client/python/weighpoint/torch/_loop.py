"""What a training loop holds besides weights and moments, as of the end of a turn."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import torch

from .._errors import Invalid
from . import _random
from ._discovery import all_modules
from ._evidence import check_repeated, sample_gradients
from ._exit import OPEN
from ._modules import Modules
from ._parameters import Groups, all_parameters
from ._place import Pass, Place
from ._records import Record, check_storable, placed_like, snapshot
from ._schedulers import Schedulers, check_tracked
from ._strangers import Strangers

if TYPE_CHECKING:
    from ._optimizer import Optimizer

Moment = Literal["step", "commit", "close", "interrupt"]  # at which a commit is made


def _sort_objects(objects: Record) -> tuple[list[Any], dict[str, torch.nn.Module], Record]:
    """The generators, the modules, and the others."""
    generators, modules, others = [], {}, {}
    for name, each in objects.items():
        if _random.is_generator(each):
            generators.append(each)
        elif isinstance(each, torch.nn.Module):
            modules[name] = each
        elif hasattr(each, "state_dict") and hasattr(each, "load_state_dict"):
            others[name] = each
            check_storable(name, snapshot(each.state_dict()))
        else:
            raise Invalid(f"{name} has no state_dict and load_state_dict to be tracked by")
    return generators, modules, others


class Loop:
    """From Optimizer.track. `step`, `epoch` and `batch` count what is done.

    A commit holds the loop as it was between two turns. With a loader that is when the first batch
    after a step is asked for. Without one, the forward pass may have begun before we hear of it, so
    what it changes (random state, buffers) is noted as a step ends, and what changes after a step
    (scheduler, scaler) as the next begins.
    """

    def __init__(
        self,
        optimizers: list["Optimizer"],
        loader: Iterable[Any] | None,
        prefetched: Record | None,
        objects: dict[str, Any],
        exact: bool,
    ) -> None:
        self._optimizers = optimizers  # the leader first
        generators, modules, self._others = _sort_objects(objects)
        self._is_exact = exact
        if exact:
            check_tracked(optimizers, self._others.values())
        if prefetched is not None and (loader is not None or not isinstance(prefetched, dict)):
            raise Invalid("prefetched must be a dict, and is for a loop with no loader")
        self._prefetched = {} if prefetched is None else prefetched
        check_storable("prefetched", snapshot(self._prefetched))
        self._modules = Modules(modules, self._owned())
        self._schedulers = Schedulers(self._others)
        self._names = sorted([*objects, *(["loader"] if loader is not None else [])])
        self._place = None if loader is None else Place(loader, generators, self)
        self._generators = self._place.generators if self._place else generators
        self._strangers = self._find_modules()
        self._noted: Record = {}
        self._place_for_step: Record = {}  # as noted, should the turn have a step
        self._turn: Pass | None = None  # in which the turn under way took its first batch
        self._fetching: Pass | None = None  # asked for a batch that it has not given
        self._is_turn_over = True  # all that follows the last step has run
        self._pass_end: Record | None = None  # the loop as the last pass ended
        self._stepping: Groups | None = None  # of the step under way, if it has its gradients
        self._expected: torch.Tensor | None = None  # of the first step after a resume

    def __repr__(self) -> str:
        epoch = self._place.epoch if self._place else 0
        return f"<weighpoint.torch.Loop step={self.step} epoch={epoch} batch={self.batch}>"

    @property
    def step(self) -> int:
        return self._optimizers[0].steps

    @property
    def epoch(self) -> int:
        """Passes over the loader that had a step, and have ended."""
        if not self._place:
            return 0
        self._place.is_counted = True
        return self._place.epoch

    @property
    def batch(self) -> int:
        """Batches of the pass under way."""
        return self._place.batch if self._place else 0

    def _groups(self) -> list[Record]:
        return [group for each in self._optimizers for group in each.param_groups]

    def _owned(self) -> Iterable[torch.Tensor]:
        return (each for group in self._groups() for each in group["params"])

    def _find_modules(self) -> Strangers:
        everything = all_modules(all_parameters(self._optimizers[0].param_groups))
        for each in self._optimizers:
            each._buffers.find(all_parameters(each.param_groups), everything)
        return Strangers(everything if self._is_exact else [])

    def _warn_of_strangers(self) -> None:
        held = self._modules.ids()
        for each in OPEN.values():
            held |= set(map(id, each._buffers.modules.values()))
            held |= each._loop._modules.ids() if each._loop else set()
        self._strangers.warn_if_changed(held)

    def _changed_by_forward(self) -> Record:
        found = [each._buffers for each in self._optimizers]
        held = set().union(*(each.ids() for each in found)) if self._modules.has_models else set()
        return {
            "own_buffers": [each.note() for each in found],
            "random": _random.capture(self._generators),
            "buffers": self._modules.buffers(of_copies=False, held=held),
            "prefetched": snapshot(self._prefetched),
        }

    def _changed_after_step(self) -> Record:
        groups = [
            {key: value for key, value in group.items() if key not in ("params", "param_names")}
            for group in self._groups()
        ]
        objects = {name: each.state_dict() for name, each in self._others.items()}
        parameters = self._modules.parameters(self._owned())
        changed = snapshot({"groups": groups, "objects": objects, "parameters": parameters})
        return {**changed, "copies": self._modules.buffers(of_copies=True)}

    def _now(self, within_pass: bool = False) -> Record:
        place = self._place.state(within_pass) if self._place else None
        parts = self._changed_by_forward() | self._changed_after_step()
        return {"names": self._names, "place": place, **parts}

    # ---- What the place and the optimizers report

    def on_fetch(self) -> None:
        assert self._place
        if self._turn and not self._turn.is_open and self._turn is not self._place.main:
            self._turn = None  # it was a peek or an evaluation
        if not self._turn:
            self._noted, self._place_for_step = self._now(), self._place.state_for_step()
        self._fetching, self._is_turn_over = self._place.latest, True

    def on_batch(self) -> None:
        assert self._place
        self._turn, self._fetching = self._turn or self._place.latest, None

    def on_pass_end(self) -> None:
        self._pass_end = self._now(within_pass=True) if self._schedulers.owes_pass() else None

    def check_step(self, stepping: Groups | None) -> None:
        """None for a step whose closure has yet to make the gradients."""
        if self._place:
            self._place.check_step()
        if stepping and self._expected is not None:
            check_repeated(self._expected, sample_gradients(stepping))
        self._stepping, self._expected = stepping, None

    def on_step(self, is_leader: bool) -> None:
        self._turn = self._fetching = self._pass_end = None
        self._is_turn_over = False
        if is_leader:
            if self._schedulers.steps_seen == 1:
                self._modules.look_for_changes()  # so that turns note them from now on
            self._schedulers.on_step()
        if not self._place:
            self._noted = self._changed_by_forward()
            return
        self._place.on_step()
        self._schedulers.on_step_in(self._place.main)

    # ---- Commits

    @property
    def is_settled(self) -> bool:
        """Whether a batch was asked for since the last step."""
        return self._place is not None and self._is_turn_over

    def awaits_scheduler(self) -> bool:
        return not self._is_turn_over and self._schedulers.owes_step()

    def may_be_interrupted(self) -> bool:
        """Whether an interruption here has left nothing half done that a commit would hold."""
        if self._is_turn_over:
            return True
        has_others = self._modules.change_after_steps or self._others.keys() - {"scheduler"}
        is_known = "scheduler" not in self._others or self._schedulers.steps_seen > 1
        return not has_others and is_known and not self.awaits_scheduler()

    def _between_steps(self, place: Place, is_stopping: bool) -> Record:
        turn = self._turn
        if not turn and self._fetching and not self._fetching.is_whole:
            turn = self._fetching  # it was cut off, and may have drawn random numbers
        if turn and (turn is place.main or not place.has_ended):
            return self._noted
        if is_stopping and place.was_stopped:
            state = self._now(within_pass=True)
            return {**state, "place": {**state["place"], "is_open": True}}
        if place.has_ended and self._schedulers.owes_pass():
            return self._pass_end or self._now(within_pass=True)
        is_under_way = turn and (turn.is_open or is_stopping)
        return self._noted if is_under_way else self._now()

    def state(self, moment: Moment) -> Record | None:
        """As of the last turn's end. None in a second step on one batch, which has no such end."""
        self._modules.look_for_changes()
        self._warn_of_strangers()
        if not self._place:
            state = self._now() | (self._noted if moment in ("step", "interrupt") else {})
        elif moment != "step":
            state = self._between_steps(self._place, is_stopping=moment != "commit")
        elif not self._turn:
            return None
        elif self._turn is self._place.main or self._turn is self._place.stepping():
            state = {**self._noted, "place": self._place_for_step}
        else:
            state = self._noted
        parameters = self._modules.parameters(self._owned()) | state["parameters"]
        stepping = self._stepping if moment == "step" else None
        return {
            **state,
            "gradients": sample_gradients(stepping) if stepping else None,
            "parameters": parameters,
            "frozen": dict(self._modules.checksums),
            "pass_counts": self._schedulers.pass_counts,
        }

    def start(self, state: Record | None) -> None:
        """Goes back to a commit's `state`, if any, and follows the loop from there."""
        if state and state["names"] != self._names:
            raise Invalid(f"the commit tracks {state['names']}, and this loop {self._names}")
        if state:
            self._restore(state)
            self._expected = state["gradients"] if self._is_exact else None
        if self._place:
            self._place.attach()
        self._schedulers.start(state["pass_counts"] if state else None)
        self._noted = self._changed_by_forward()

    def stop(self) -> None:
        if self._place:
            self._place.detach()

    def _restore(self, state: Record) -> None:
        for optimizer in self._optimizers:
            optimizer._buffers.resume_again()
        buffers = state["buffers"] | state["copies"]
        self._modules.restore(buffers, state["parameters"], state["frozen"])
        for name, each in self._others.items():
            each.load_state_dict(state["objects"][name])
        for group, saved in zip(self._groups(), state["groups"], strict=False):
            group.update(saved)
        self._prefetched.update(placed_like(state["prefetched"], self._prefetched))
        _random.restore(state["random"], self._generators)
        if self._place:
            self._place.restore(state["place"], state["random"])
        for each in self._optimizers:  # or a scheduler that steps first would warn of its order
            each._opt_called = each.steps > 0  # type: ignore[attr-defined]
