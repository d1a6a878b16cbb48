"""Tensors that go with a component's commits, in a second component under the same tags."""

from .._component import Component
from .._errors import NotFound
from .._options import Commit
from .._records import CommitInfo, Description
from ._parameters import Named


def requested_commits(described: Description) -> list[CommitInfo]:
    return [commit for commit in described.commits if not commit.automatic]


def _tags(component: Component) -> set[int]:
    return {commit.tag for commit in requested_commits(component.describe())}


class Side:
    def __init__(self, suffix: str) -> None:
        self._suffix = suffix

    def open(self, main: Component) -> Component:
        return main.service.open(main.name + self._suffix)

    def _find(self, main: Component) -> Component | None:
        try:
            return self.open(main)
        except NotFound:
            return None

    def store(self, main: Component, tag: int, tensors: Named, metadata: bytes = b"") -> None:
        commit = Commit(tag=tag, keep=True, metadata=metadata)
        if side := self._find(main):
            side.store(tensors, commit=commit)
            return
        main.service.create(
            main.name + self._suffix,
            tensors,
            durability="commit",
            manual_commits=True,
            client_steps=True,
            commit=commit,
        )

    def rewind(self, main: Component, tag: int) -> bool:
        """Makes those of a commit the present ones, if it has any."""
        side = self._find(main)
        if side is None or tag not in _tags(side):
            return False
        side.rewind(tag)
        return True

    def tidy(self, main: Component) -> None:
        """Drops those that have no commit."""
        if (side := self._find(main)) is None:
            return
        held, wanted = _tags(side), _tags(main)
        if not held & wanted:
            main.service.delete(side.name)
        elif held - wanted:
            if max(held) not in wanted:
                side.rewind(max(held & wanted))  # the newest cannot be released
            side.release(commits=held - wanted)


# What a delayed loop was running on. It comes from the version before the commit's.
PREDICTED = Side(".predicted")
# Tracked modules' parameters that no optimizer of the loop has.
TRACKED = Side(".tracked")
# The model's buffers, if they are too large for a commit's record.
BUFFERS = Side(".buffers")
