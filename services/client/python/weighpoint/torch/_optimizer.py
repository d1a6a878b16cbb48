"""What all optimizers here share: a component, its commits, and the loop that they hold."""

import atexit
import math
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch._compile import _disable_dynamo

from .._calls import choice, positive
from .._component import Component
from .._errors import AlreadyExists, Conflict, Error, Invalid, NotFound
from .._options import Commit, Durability
from .._records import CommitInfo, Description
from .._service import Service
from ._connection import Place, reach
from ._followers import Followers
from ._loop import Loop, Moment
from ._packing import join, split
from ._parameters import all_parameters
from ._ranks import Ranks, end_groups
from ._records import Record, decode, encode
from ._sides import PREDICTED, TRACKED, requested_commits

_NEVER = 1e9  # seconds

# They stay until they are closed, since main() has let go of its own by the time of the exit.
_open: dict[tuple[str, str], "Optimizer"] = {}
os.register_at_fork(after_in_child=_open.clear)


@atexit.register
def _close_all() -> None:
    raised = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    is_clean = raised is None
    for optimizer in list(_open.values()):
        try:
            if is_clean:
                optimizer._ranks.meet_at_exit()
            optimizer._leave(raised)
        except (Error, RuntimeError) as error:
            warnings.warn(f"{optimizer.name!r} was not committed at exit: {error}", stacklevel=1)
            is_clean = is_clean and optimizer._ranks.size == 1
    if is_clean:  # otherwise a thread may still be waiting for a rank that has failed
        end_groups()


def _unless_interrupted(moment: Moment) -> Moment:
    """A call from an exception's handler may come at any point of a turn."""
    return "interrupt" if sys.exc_info()[1] else moment


class Optimizer(torch.optim.Optimizer):
    """The base of every optimizer here. Under DDP all ranks must call its methods together.

    `steps` counts the steps of this run and of those that it resumes.
    """

    _component: Component | None = None
    _reference: Record | None = None  # what state_dict() gives in place of the state

    # ---- What a kind of optimizer provides

    def _create(self, service: Service, **settings: Any) -> None:
        """On the leader: makes the component."""
        raise NotImplementedError

    def _check_stored(self, described: Description) -> None:
        """Refuses to resume a component that does not fit."""
        raise NotImplementedError

    def _load(self, tag: int | None) -> None:
        """Takes up the component's state, which is that of the commit `tag` if there is one."""
        raise NotImplementedError

    def _save(self, tag: int) -> None:
        """Brings the component up to date, for the commit `tag`."""
        raise NotImplementedError

    def _step(self, closure: Callable[[], Any] | None) -> Any:
        raise NotImplementedError

    def _finish(self) -> None:
        """Leaves the true weights in the parameters."""

    # ---- Starting and ending

    def _start(
        self,
        service: Place,
        name: str,
        resume: bool,
        durability: Durability,
        commit_seconds: float | None,
        distributed: bool,
    ) -> None:
        choice("durability", durability, ("step", "commit"))
        self.name = name
        self.steps = 0
        self.commit_seconds = positive("commit_seconds", commit_seconds) or math.inf
        self._durability = durability
        self._ranks = Ranks(distributed)
        self._loop: Loop | None = None
        self._leader: Optimizer = self  # or the one whose track() was given this one
        self._followers = Followers(self, {})
        self._resumed: Record | None = None  # the commit's metadata, until the first step
        self._commits_itself = True  # by time, unless a Trainer's checkpoints say when
        self._is_cut_off = self._is_requested = False
        self._committed_at = time.monotonic()
        shapes = [(key, each.shape) for key, each in all_parameters(self.param_groups).items()]
        if any(others != shapes for others in self._ranks.gather(shapes)):
            raise Invalid("the ranks have different parameters; without DDP, say distributed=False")
        reached = reach(service, self._ranks)
        is_new, commit = self._ranks.lead(lambda: self._claim(reached, resume))
        self._component = reached.open(
            name, contributor=self._ranks.rank, contributors=self._ranks.size
        )
        self.steps = self._committed_step = self._component.version
        self._resumed = None if is_new else decode(commit.metadata if commit else b"")
        self._load(commit.tag if commit else None)
        if replaced := _open.get((reached.address, name)):
            replaced.close(commit=False)
        _open[reached.address, name] = self

    def _claim(self, service: Service, resume: bool) -> tuple[bool, CommitInfo | None]:
        """Whether the component is new, and the commit that it has gone back to."""
        try:
            described = service.describe(self.name)
        except NotFound:
            # The service's commit at its exit lets a loop run on. A resume takes a requested one.
            first = Commit(tag=0)
            self._create(service, durability=self._durability, commit_seconds=_NEVER, commit=first)
            return True, None
        if not resume:
            raise AlreadyExists(f"component {self.name!r} exists; say resume=True to go on with it")
        self._check_stored(described)
        commit = next(reversed(requested_commits(described)), None)
        has_loop = commit is not None and "loops" in decode(commit.metadata)
        if described.settings.durability == "step" and not has_loop:
            is_present = commit is not None and commit.version == described.version
            return False, commit if is_present else None
        service.open(self.name).rewind(commit.tag if commit else None)
        return False, commit

    @property
    def component(self) -> Component:
        """This rank's handle on the state in the service."""
        if self._component is None:
            raise Conflict("the optimizer is closed")
        return self._component

    def close(self, *, commit: bool = True) -> None:
        """Commits, leaves the true weights in the model, and lets go. A clean exit does it too."""
        self._close(_unless_interrupted("close") if commit else None)

    def _leave(self, raised: BaseException | None) -> None:
        """Closes at the end of the program or of a `with` block."""
        leader = self._leader
        if not isinstance(raised, KeyboardInterrupt) or not self._component:
            self.close(commit=raised is None)
        elif leader._may_be_interrupted():
            self._close("interrupt")
            warnings.warn(f"{leader.name!r} was committed at step {leader.steps}", stacklevel=3)
        else:
            self._close(None)
            if leader._commits_itself and (leader._loop or leader._durability == "commit"):
                start = f"a resume starts from step {leader._committed_step}"
                warnings.warn(f"{leader.name!r} could not be committed; {start}", stacklevel=3)

    def _may_be_interrupted(self) -> bool:
        if self._ranks.size > 1 or not self._commits_itself or self._is_any_cut_off():
            return False
        is_whole = self._loop is None or self._loop.may_be_interrupted()
        return is_whole and not self._followers.are_between_steps()

    def _close(self, moment: Moment | None) -> None:
        if self._component is None:
            return
        leader = self._leader
        try:
            if moment and not leader._is_any_cut_off():
                leader._commit_unless_awaited(moment)
                for each in leader._with_followers():
                    each._finish()
        finally:
            if leader._loop:
                leader._loop.stop()
            for each in leader._with_followers():
                _open.pop((each.component.service.address, each.name), None)
                each._let_go()

    def _with_followers(self) -> list["Optimizer"]:
        return [self, *self._followers]

    def _is_any_cut_off(self) -> bool:
        return any(each._is_cut_off for each in self._with_followers())

    def _let_go(self) -> None:
        self._component = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        self._leave(raised)

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError("an optimizer on a service cannot be copied or pickled; use state_dict()")

    # ---- Steps

    @_disable_dynamo
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        leader = self._leader
        if leader._loop:
            leader._loop.check_step(None if closure else self.param_groups)
        if leader._followers.begins_turn(self) and leader._ranks.any([leader._is_commit_due()])[0]:
            leader._commit_with_loop("step")
        loss = self._step(closure)
        self.steps += 1
        self._resumed = None
        if leader._loop:
            leader._loop.on_step(is_leader=leader is self)
        self._is_cut_off = False
        return loss

    @contextmanager
    def true_weights(self) -> Iterator[None]:
        """Within it the parameters are not predictions, as they otherwise are with delay=1."""
        yield

    # ---- Commits

    def track(
        self,
        scheduler: Any = None,
        loader: Iterable[Any] | None = None,
        *,
        prefetched: Record | None = None,
        exact: bool = True,
        **objects: Any,
    ) -> Loop:
        """Makes commits hold the loop too, and after a resume restores it.

        That is the random state, the groups' options, the `scheduler`, the place in the `loader`,
        a dict of batches `prefetched` before the step, and `objects`: a module, a torch.Generator,
        anything with a state_dict, or the loop's other optimizers from this package, which then
        commit and close with this one. If `exact`, it refuses to leave out a scheduler, and a
        resume that computes other gradients than the run before it.
        """
        if self._loop or self._leader is not self:
            raise Conflict("track() was called already; name all that it is to track in one call")
        others = {key: each for key, each in objects.items() if isinstance(each, Optimizer)}
        followers = Followers(self, others)
        given = {"scheduler": scheduler, **objects}
        given = {key: each for key, each in given.items() if each is not None and key not in others}
        loop = Loop([self, *followers], loader, prefetched, given, exact)
        states = (self._resumed or {}).get("loops")
        if states and len(states) != self._ranks.size:
            raise Invalid(f"the commit is of {len(states)} ranks, and there are {self._ranks.size}")
        if not states and self._resumed is not None and self.steps:
            raise Conflict(f"{self.name!r} resumed at step {self.steps} of a loop with no track()")
        followers.start(self._resumed["followers"] if self._resumed and states else None)
        self._followers = followers
        own = {**states[self._ranks.rank], "parameters": self._fetch_tracked()} if states else None
        loop.start(own)
        self._loop = loop
        if followers and not states:
            self.commit()  # or a kill within the first commit would leave them no common one
        return loop

    def _fetch_tracked(self) -> Record:
        """The parameters that the resumed commit holds for tracked modules."""
        if not (stored := (self._resumed or {}).get("parameters")):
            return {}
        self._ranks.lead(lambda: TRACKED.rewind(self.component, stored["tag"]))
        return join(TRACKED.open(self.component).pull(), stored["rest"])

    def _is_time_up(self) -> bool:
        return time.monotonic() - self._committed_at >= self.commit_seconds

    def _is_commit_due(self) -> bool:
        if self._durability == "step":
            return self._loop is not None
        return self._is_requested or (self._commits_itself and self._is_time_up())

    def commit(self, *, keep: bool = False) -> CommitInfo | None:
        """Makes weights, state and loop durable, until the next commit unless it is to `keep`.

        Between optimizer.step() and scheduler.step(), or two optimizers' steps, it is put off to
        the next step, and is None.
        """
        return self._leader._commit_unless_awaited(_unless_interrupted("commit"), keep)

    def _commit_unless_awaited(self, moment: Moment, keep: bool = False) -> CommitInfo | None:
        loop = self._loop
        awaited = {
            "the other optimizer's step": self._followers.are_between_steps()
            and not (loop and loop.is_settled),
            "scheduler.step()": loop is not None and loop.awaits_scheduler(),
        }
        for what, is_awaited in zip(awaited, self._ranks.any([*awaited.values()]), strict=True):
            if is_awaited:
                self._is_requested = True
                last = f"the last is of step {self._committed_step}"
                warnings.warn(f"a commit has to wait for {what}; {last}", stacklevel=3)
                return None
        return self._commit_with_loop(moment, keep)

    def _commit_with_loop(self, moment: Moment, keep: bool = False) -> CommitInfo | None:
        if not self._loop:
            return self._commit(self._resumed or {}, keep, self._fetch_tracked())
        state = None if self._is_any_cut_off() else self._loop.state(moment)
        parameters = state.pop("parameters") if state else {}
        if not all(states := self._ranks.gather(state)):
            return None
        return self._commit(
            {"loops": states, "followers": self._followers.commit()}, keep, parameters
        )

    def _commit(self, record: Record, keep: bool, parameters: Record | None = None) -> CommitInfo:
        def next_tag() -> int:
            return 1 + max(commit.tag for commit in self.component.describe().commits)

        def write() -> CommitInfo:
            if parameters:
                tensors, rest = split(parameters, list(parameters))
                TRACKED.store(self.component, tag, tensors)
                record["parameters"] = {"tag": tag, "rest": rest}
            info = self.component.commit(tag, metadata=encode(record), keep=keep)
            self._tidy()
            self._followers.release_unused()
            return info

        tag = self._ranks.lead(next_tag)
        self._save(tag)
        info = self._ranks.lead(write)
        self._committed_at, self._is_requested = time.monotonic(), False
        self._committed_step = info.version
        return info

    def _tidy(self) -> None:
        """On the leader: drops what went with commits that are gone."""
        PREDICTED.tidy(self.component)
        TRACKED.tidy(self.component)

    def _rewind(self, tag: int) -> None:
        self._ranks.lead(lambda: self.component.rewind(tag))
        self.component.refresh()
        self.steps, self._resumed = self.component.version, None
        self._load(tag)

    def _refer_to(self, tag: int | None) -> None:
        """Makes state_dict() name a commit, or with None the present state until it is loaded."""
        self._reference = {"name": self.name, "tag": tag}

    def _with_reference(self, state_dict: Record) -> Record:
        """It has no "state", so that an optimizer that knows no references cannot load it."""
        return {"param_groups": state_dict["param_groups"], "weighpoint": self._reference}

    def _follow_reference(self, state_dict: Record) -> bool:
        """Goes to the commit that `state_dict` names, if it has a reference and no copy."""
        if not (reference := state_dict.get("weighpoint")):
            return False
        if reference["name"] != self.name:
            raise Invalid(f"the state is in component {reference['name']!r}, not {self.name!r}")
        if reference["tag"] is None:
            self._reference = None
            return True
        try:
            self._rewind(reference["tag"])
        except NotFound as error:
            raise NotFound(
                f"the checkpoint's optimizer state is commit {reference['tag']} of {self.name!r}, "
                "which this service lacks: give the service or folder that the run used, or, if "
                "that is lost, start afresh from the checkpoint's weights"
            ) from error
        return True

    def _change(self, work: Callable[[], object]) -> None:
        """Has the leader replace the component's state, and the other ranks follow."""
        self._ranks.lead(work)
        if self._ranks.rank:
            self.component.refresh()
