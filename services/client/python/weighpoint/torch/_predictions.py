"""The predicted weights that a delayed loop was running on at each commit.

They come from the version before the commit's, so they cannot be had again. A second component
holds them, under the same tags.
"""

from collections.abc import Mapping
from typing import Any

from .._component import Component
from .._errors import NotFound
from .._options import Commit
from ._optimizer import requested_commits
from ._parameters import Named


def _open(main: Component) -> Component | None:
    try:
        return main.service.open(f"{main.name}.predicted")
    except NotFound:
        return None


def _tags(component: Component) -> set[int]:
    return {commit.tag for commit in requested_commits(component.describe())}


def store(main: Component, tag: int, weights: Named) -> None:
    commit = Commit(tag=tag, keep=True)
    if side := _open(main):
        side.store(weights, commit=commit)
        return
    main.service.create(
        f"{main.name}.predicted",
        weights,
        durability="commit",
        manual_commits=True,
        client_steps=True,
        commit=commit,
    )


def rewind(main: Component, tag: int) -> bool:
    """Makes those of a commit the ones that fetch() gives, if it has any."""
    side = _open(main)
    if side is None or tag not in _tags(side):
        return False
    side.rewind(tag)
    return True


def fetch(main: Component) -> Mapping[str, Any]:
    side = _open(main)
    return side.pull() if side else {}


def tidy(main: Component) -> None:
    """Drops those that have no commit."""
    if (side := _open(main)) is None:
        return
    held, wanted = _tags(side), _tags(main)
    if not held & wanted:
        main.service.delete(side.name)
    elif held - wanted:
        if max(held) not in wanted:
            side.rewind(max(held & wanted))  # the newest cannot be released
        side.release(commits=held - wanted)
