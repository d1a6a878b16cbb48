"""The place in the data: it follows a loader's passes, and takes one up again."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from .._errors import Invalid
from . import _random
from ._records import Record

_END = object()


def generators_of(loader: object) -> list[torch.Generator]:
    """Those that a DataLoader and its samplers draw from."""
    batches = getattr(loader, "batch_sampler", None)
    holders = loader, getattr(loader, "sampler", None), batches, getattr(batches, "sampler", None)
    found = [getattr(holder, "generator", None) for holder in holders]
    return list(dict.fromkeys(each for each in found if isinstance(each, torch.Generator)))


def _skip(loader: object, batches: Iterator[Any], count: int) -> None:
    """Workers must load what is skipped, since their own random state cannot be set."""
    if (
        isinstance(loader, DataLoader)
        and not isinstance(loader.dataset, IterableDataset)
        and not loader.num_workers
    ):
        batches = getattr(batches, "_sampler_iter", batches)
    if (skipped := sum(1 for _ in itertools.islice(batches, count))) < count:
        raise Invalid(f"the commit is {count} batches into a pass, but the loader has {skipped}")


class Place:
    """`on_fetch` is called before each batch is made, and `on_batch` when one is handed out."""

    def __init__(
        self,
        loader: Iterable[Any],
        generators: list[torch.Generator],
        on_fetch: Callable[[], None],
        on_batch: Callable[[], None],
    ) -> None:
        self.epoch = self.batch = 0
        self.has_stepped = False  # in this pass
        self._loader = loader
        self._generators = generators
        self._on_fetch, self._on_batch = on_fetch, on_batch
        self._start: Record | None = None  # the random state that began the pass under way
        self._resumed_random: Record | None = None
        self._plain: Any = getattr(type(loader), "_untracked", type(loader))

    def attach(self) -> None:
        """Python finds __iter__ on the class, so the loader gets a subclass of its own."""
        members = {"__iter__": lambda _: self._run_pass(), "_untracked": self._plain}
        try:
            self._subclass = type(self._plain.__name__, (self._plain,), members)
            self._loader.__class__ = self._subclass
        except TypeError:
            kind = self._plain.__name__
            raise Invalid(f"loader must be a DataLoader or the like, not a {kind}") from None

    def detach(self) -> None:
        """Lets go of the loader, whose workers take seconds to end if it dies in a cycle."""
        if type(self._loader) is self._subclass:
            self._loader.__class__ = self._plain
        self._loader = ()

    def state(self) -> Record:
        return {"epoch": self.epoch, "batch": self.batch, "start": self._start}

    def restore(self, state: Record, random: Record) -> None:
        self.epoch, self.batch, self._start = state["epoch"], state["batch"], state["start"]
        self._resumed_random = random if self._start else None
        self.has_stepped = self.batch > 0

    def _open(self) -> Iterator[Any]:
        loader: Any = self._loader
        assert self._start
        if self.epoch and getattr(loader, "persistent_workers", False) and not loader._iterator:
            self._plain.__iter__(loader)  # starting them draws a seed, which only pass 0 did
        _random.restore(self._start, self._generators)
        batches: Iterator[Any] = self._plain.__iter__(loader)
        return batches

    def _begin(self) -> Iterator[Any]:
        random, self._resumed_random = self._resumed_random, None
        if random and self.batch:
            batches = self._open()
            _skip(self._loader, batches, self.batch)
            _random.restore(random, self._generators)
            self._on_fetch()
            return batches
        if not random:
            self._end(counts=self._start is not None and self.has_stepped)  # one that was left
            self._start = _random.capture(self._generators)
        assert self._start
        _random.restore(self._start, self._generators)
        self._on_fetch()
        return self._open()

    def _end(self, counts: bool) -> None:
        self.epoch += counts
        self.batch, self._start, self.has_stepped = 0, None, False

    def _run_pass(self) -> Iterator[Any]:
        batches = self._begin()
        while (batch := next(batches, _END)) is not _END:
            self.batch += 1
            self._on_batch()
            yield batch
            self._on_fetch()
        self._end(counts=True)
