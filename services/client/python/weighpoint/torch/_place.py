"""The place in the data: it follows a loader's passes, and takes one up again."""

import itertools
from collections.abc import Iterable, Iterator, Sized
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch.utils.data import DataLoader, IterableDataset

from .._errors import Conflict, Invalid
from . import _random
from ._records import Record
from ._workers import Workers

_END = object()


def _generators_of(loader: object) -> list[Any]:
    """Those that a DataLoader and its parts draw from."""
    parts = "generator", "sampler", "batch_sampler", "dataset", "collate_fn"
    return _random.generators_in([getattr(loader, part, None) for part in parts])


def _skip(loader: object, batches: Iterator[Any], count: int) -> None:
    """Workers must load what is skipped, since that draws from their own random state."""
    if (
        isinstance(loader, DataLoader)
        and not isinstance(loader.dataset, IterableDataset)
        and not loader.num_workers
    ):
        batches = getattr(batches, "_sampler_iter", batches)
    if (skipped := sum(1 for _ in itertools.islice(batches, count))) < count:
        raise Invalid(f"the commit is {count} batches into a pass, but the loader has {skipped}")


@dataclass(eq=False)
class Pass:
    start: Record  # the random state that began it
    batch: int = 0
    has_stepped: bool = False
    is_open: bool = True
    is_whole: bool = False
    with_gradients: bool = field(default_factory=torch.is_grad_enabled)


class Listener(Protocol):
    def on_fetch(self) -> None:
        """Before each batch is made."""

    def on_batch(self) -> None:
        """When one is handed out."""

    def on_pass_end(self) -> None:
        """When one that has had a step is through, or is left."""


class Place:
    """A pass counts from its first step on, and has ended when it is through or is left.

    One with no step, such as a peek or an evaluation, leaves the place as it was.
    """

    def __init__(self, loader: Iterable[Any], generators: list[Any], listener: Listener) -> None:
        if getattr(loader, "_is_tracked", False):
            raise Conflict(
                "another optimizer tracks this loader: close it, or have it track this one too, "
                "as in first.track(loader=loader, other=second)"
            )
        self._loader, self._listener = loader, listener
        generators = [*_generators_of(loader), *generators]
        self._workers = Workers(loader, generators)
        self.generators = [*generators, self._workers]  # all of the loop's own
        self._opened: Pass | None = None  # the last that the loader itself began
        self._plain: Any = type(loader)
        self._before = 0  # epochs before the main pass
        self.main: Pass | None = None  # the last that had a step
        self.latest: Pass | None = None  # the last that was asked for a batch
        self._cap: int | None = None  # where the main pass before this one was left
        self._lead_in = 0  # passes with no step before this run's first, but for those in no_grad
        self.is_counted = False  # the program has read the epoch, so its loop may have begun
        self._resumed: Record | None = None  # until a pass has taken it up for good

    def attach(self) -> None:
        """Python finds __iter__ on the class, so the loader gets a subclass of its own."""
        members = {"__iter__": lambda _: self._iterate(), "_is_tracked": True}
        try:
            self._subclass = type(self._plain.__name__, (self._plain,), members)
            self._loader.__class__ = self._subclass
        except TypeError:
            kind = self._plain.__name__
            raise Invalid(f"loader must be a DataLoader or the like, not a {kind}") from None

    def detach(self) -> None:
        """Lets go of the loader, whose workers take seconds to end if it dies in a cycle."""
        if self._is_attached:
            self._loader.__class__ = self._plain
        self._loader = ()
        self._workers.let_go()

    @property
    def _is_attached(self) -> bool:
        return type(self._loader) is self._subclass

    @property
    def has_ended(self) -> bool:
        return self.main is not None and not self.main.is_open

    @property
    def was_stopped(self) -> bool:
        """Whether the main pass was left early, and not at the batch where the one before was."""
        main = self.main
        return main is not None and not (main.is_open or main.is_whole or main.batch == self._cap)

    @property
    def epoch(self) -> int:
        return self._before + self.has_ended

    @property
    def batch(self) -> int:
        for each in (self.latest, self.main):
            if each and each.is_open:
                return each.batch
        return self._resumed["batch"] if self._resumed else 0

    def _state(self, epoch: int, within: Pass | None, cap: int | None) -> Record:
        fields = vars(within) if within else {"start": None, "batch": 0}
        return {**fields, "epoch": epoch, "cap": cap, "lead_in": self._lead_in}

    def _next_cap(self) -> int | None:
        return self.main.batch if self.main else self._cap

    def state(self, within_main: bool = False) -> Record:
        """As if no pass with no step had been begun."""
        if self._resumed:
            return {key: value for key, value in self._resumed.items() if key != "random"}
        if self.has_ended and not within_main:
            return self._state(self.epoch, None, self._next_cap())
        return self._state(self._before, self.main, self._cap)

    def state_for_step(self) -> Record:
        """As it is if the latest pass turns out to have a step."""
        if self.latest is self.main:
            return self.state()
        return self._state(self._before + bool(self.main), self.latest, self._next_cap())

    def restore(self, state: Record, random: Record) -> None:
        self._before, self._cap = state["epoch"], state["cap"]
        self._resumed = {**state, "random": random}

    def stepping(self) -> Pass | None:
        """The pass that a step would belong to."""
        is_aside = self.main and self.main.is_open and self.latest and not self.latest.is_open
        return self.main if is_aside else self.latest

    def check_step(self) -> None:
        resumed, stepping = self._resumed, self.stepping()
        if resumed and resumed["start"] and stepping and stepping.start is not resumed["start"]:
            raise Conflict(
                "this pass is not the one that the commit is in: the run began with "
                f"{resumed['lead_in']} passes with no step, such as a peek, and a resume must too"
            )

    def on_step(self) -> None:
        if (stepping := self.stepping()) is None:
            return
        if stepping is not self.main:
            self._before, self._cap = self._before + bool(self.main), self._next_cap()
        if self.main is None and stepping.with_gradients and not stepping.is_open:
            self._lead_in -= 1  # its step comes after its last batch
        stepping.has_stepped = True
        self.main = self.latest = stepping
        self._resumed = None

    def _open(self, start: Record) -> Iterator[Any]:
        self._opened = self.latest
        _random.restore(start, self.generators)
        if self._workers.begin_pass():
            _random.restore(start, self.generators)
        batches: Iterator[Any] = self._plain.__iter__(self._loader)
        return batches

    def _take_up(self, resumed: Record) -> Iterator[Any]:
        _random.restore(resumed["random"], self.generators)
        self._listener.on_fetch()
        if not resumed["is_open"] and resumed["batch"]:
            return iter(())
        batches = self._open(resumed["start"])
        if resumed["batch"]:
            _skip(self._loader, batches, resumed["batch"])
            _random.restore(resumed["random"], self.generators)
        return batches

    def _goes_on(self, resumed: Record) -> bool:
        """Whether a pass that begins now gets the rest of the commit's. A peek needs a batch."""
        if not resumed["start"] or resumed["with_gradients"] != torch.is_grad_enabled():
            return False
        if self._lead_in >= resumed["lead_in"]:
            return True
        length = None
        if isinstance(self._loader, Sized):
            with suppress(TypeError):  # a DataLoader of a stream
                length = len(self._loader)
        return bool(resumed["is_open"] and resumed["batch"] != length)

    def _begin(self) -> tuple[Pass, Iterator[Any]]:
        self._workers.settle()
        resumed, previous = self._resumed, self.latest
        if resumed and self._goes_on(resumed):
            self.latest = begun = Pass(resumed["start"], resumed["batch"], resumed["has_stepped"])
            return begun, self._take_up(resumed)
        if resumed and previous and not previous.is_whole:  # a peek, made before the commit too
            _random.restore(previous.start, self.generators)
        self.latest = begun = Pass(_random.capture(self.generators))
        self._listener.on_fetch()
        return begun, self._open(begun.start)

    def _end(self, ended: Pass) -> None:
        """The rest of the commit's pass needs no step, once the run's lead-in has been repeated."""
        resumed = self._resumed
        is_rest = resumed and ended.has_stepped and self._lead_in >= resumed["lead_in"]
        if is_rest and (ended.is_whole or self.is_counted):
            self.on_step()
        ended.is_open = False
        if ended is self._opened:
            self._workers.settle()
        if ended is self.main:
            self._listener.on_pass_end()
        elif self.main is None:
            self._lead_in += ended.with_gradients

    def _iterate(self) -> Iterator[Any]:
        batches = self._run_pass()
        next(batches)  # so that it hears of being dropped before its first batch
        return batches

    def _run_pass(self) -> Iterator[Any]:
        own = None
        try:
            yield
            own, batches = self._begin()
            while (batch := next(batches, _END)) is not _END:
                own.batch += 1
                self._listener.on_batch()
                yield batch
                self.latest = own
                self._listener.on_fetch()
            own.is_whole = True
        except GeneratorExit:
            if not own and self._is_attached and self._resumed and self._goes_on(self._resumed):
                own, _ = self._begin()
            raise
        finally:
            if own and self._is_attached:
                self._end(own)
