"""Other optimizers of one loop, whose commits are part of those of the one that tracks it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from .._errors import Conflict, Invalid
from ._buffers import Noted
from ._metadata import record_of

if TYPE_CHECKING:
    from ._optimizer import Optimizer

# One that takes more steps in a row, each on a new batch, is training alone and not within a round.
_LONGEST_RUN = 100


class Followers:
    """Each commits first and keeps that commit; the leader's commit then names their tags."""

    def __init__(self, leader: "Optimizer", named: dict[str, "Optimizer"]) -> None:
        for name, each in named.items():
            if each is leader or each._loop or each._leader is not each:
                raise Conflict(f"{name} is part of a loop already")
        self._leader, self._named = leader, named
        self._order: list[Optimizer] = []  # in which they and the leader step in a turn
        self._latest: Optimizer | None = None
        self._run = 0  # its steps in a row
        self._runs: dict[Optimizer, int] = {}  # the last such count of each

    def __iter__(self) -> Iterator["Optimizer"]:
        return iter(self._named.values())

    def __len__(self) -> int:
        return len(self._named)

    def start(self, tags: dict[str, int] | None) -> None:
        """Takes them to the commits that the leader's names, if it has resumed one."""
        if tags is not None and tags.keys() != self._named.keys():
            raise Invalid(f"the commit tracks the optimizers {[*tags]}, not {[*self._named]}")
        for name, each in self._named.items():
            if tags:
                each._rewind(tags[name])
            each._leader = self._leader

    def begins_turn(self, stepping: "Optimizer") -> bool:
        """Notes a step, and says whether a round of all their steps begins with it."""
        if stepping not in self._order:
            self._order.append(stepping)
        if stepping is self._latest and self._named:
            self._run += 1
            loop = self._leader._loop
            return self._run > _LONGEST_RUN and loop is not None and loop.is_settled
        if self._latest:
            self._runs[self._latest] = self._run
        self._latest, self._run = stepping, 1
        return stepping is self._order[0]

    def are_between_steps(self) -> bool:
        if not self._named or not self._latest:
            return False
        if len(self._order) <= len(self) or self._latest is not self._order[-1]:
            return True
        return self._run < self._runs.get(self._latest, 0)

    def commit(self, buffers: list[Noted]) -> dict[str, int]:
        pairs = zip(self._named.items(), buffers, strict=True)
        return {name: each._commit({}, keep=True, noted=own).tag for (name, each), own in pairs}

    def release_unused(self) -> None:
        """On the leading rank, after the leader's commit."""
        if not self._named:
            return
        commits = self._leader.component.describe().commits
        used = [record_of(commit.metadata).get("followers", {}) for commit in commits]
        for name, each in self._named.items():
            held = {commit.tag for commit in each.component.describe().commits if commit.keep}
            each.component.release(commits=held - {tags.get(name) for tags in used})
            each._tidy()
