"""What all optimizers here share: when a loop's steps are committed, and how it ends."""

import math
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from torch._compile import _disable_dynamo

from .._calls import positive
from .._errors import Conflict, Invalid
from .._options import Durability
from .._records import CommitInfo
from ._connection import Location
from ._exit import OPEN
from ._followers import Followers
from ._loop import Loop, Moment
from ._records import Record
from ._stored import Stored


def _unless_interrupted(moment: Moment) -> Moment:
    """A call from an exception's handler may come at any point of a turn."""
    return "interrupt" if sys.exc_info()[1] else moment


class Optimizer(Stored):
    """The base of every optimizer here. Under DDP all ranks must call its methods together.

    `steps` counts the steps of this run and of those that it resumes.
    """

    def _step(self, closure: Callable[[], Any] | None) -> Any:
        raise NotImplementedError

    def _finish(self) -> None:
        """Leaves the true weights in the parameters."""

    # ---- Starting and ending

    def _start(
        self,
        service: Location,
        name: str,
        resume: bool,
        durability: Durability,
        commit_seconds: float | None,
        distributed: bool,
    ) -> None:
        self.commit_seconds = positive("commit_seconds", commit_seconds) or math.inf
        self._loop: Loop | None = None
        self._leader: Optimizer = self  # or the one whose track() was given this one
        self._followers = Followers(self, {})
        self._commits_itself = True  # by time, unless a Trainer's checkpoints say when
        self._is_cut_off = self._is_requested = False
        self._attach(service, name, resume, durability, distributed)
        self._noted = self._buffers.note()  # as the last step ended, if no loop notes them
        if replaced := OPEN.get(self._key):
            replaced.close(commit=False)
        OPEN[self._key] = self

    @property
    def _key(self) -> tuple[str, str]:
        return self.component.service.address, self.name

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
                OPEN.pop(each._key, None)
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
        self._buffers.on_step()
        if leader._loop:
            leader._loop.on_step(is_leader=leader is self)
        elif self._commits_itself:
            self._noted = self._buffers.note()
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
        a dict of batches `prefetched` before the step, and `objects`: a module, a random generator,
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

    def _is_time_up(self) -> bool:
        return time.monotonic() - self._committed_at >= self.commit_seconds

    def _is_commit_due(self) -> bool:
        if self._durability == "step":
            return self._loop is not None or self._buffers.differ_from(self._durable_buffers)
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
            noted = self._noted if moment in ("step", "interrupt") else None
            return self._commit(self._resumed or {}, keep, self._fetch_tracked(), noted)
        state = None if self._is_any_cut_off() else self._loop.state(moment)
        parameters = state.pop("parameters") if state else {}
        buffers = state.pop("own_buffers") if state else []
        if not all(states := self._ranks.gather(state)):
            return None
        record = {"loops": states, "followers": self._followers.commit(buffers[1:])}
        info = self._commit(record, keep, parameters, buffers[0])
        self._is_requested = False
        return info

    def _tidy(self) -> None:
        super()._tidy()
        self._followers.release_unused()
