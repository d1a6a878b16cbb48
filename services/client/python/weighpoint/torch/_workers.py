"""The random state inside a DataLoader's persistent workers, which goes on from pass to pass."""

import queue
import traceback
import warnings
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from typing import Any, NoReturn

from torch.utils.data import DataLoader

from . import _random
from ._records import Record, decode, encode

_DRAIN_SECONDS = 0.2


def _worker_s_copies() -> list[Any]:
    """Of the dataset and of collate_fn, which only the worker's loop refers to."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    loop = next(frame for frame in frames if frame.f_code.co_name == "_worker_loop")
    return [loop.f_locals["dataset"], loop.f_locals["collate_fn"]]


def _exchange_state(reply: Connection, wanted: bytes | None) -> NoReturn:
    """In a worker, whose loop takes the exception for a wait in vain. A failure has no state."""
    state = b""
    with suppress(Exception):
        own = _random.generators_in(_worker_s_copies())
        if wanted:
            _random.restore(decode(wanted), own)
        state = encode(_random.capture(own))
    with suppress(OSError), reply:
        reply.send_bytes(state)
    raise queue.Empty


class _Errand:
    """A worker takes no orders but for batches, so this does its work as it is unpickled."""

    def __init__(self, reply: Connection, wanted: bytes | None) -> None:
        self._arguments = reply, wanted

    def __reduce__(self) -> Any:
        return _exchange_state, self._arguments


def _drain(batches: Any) -> None:
    """A worker that Ctrl-C has stopped cannot end while it has batches to hand in."""
    with suppress(RuntimeError):
        while batches._try_get_data(0)[0]:
            pass


def _visit(
    batches: Any, wanted: Sequence[bytes] | None = None, is_in_use: bool = False
) -> list[bytes] | None:
    """Each worker's state, after the batches that it was asked for. None if one has ended."""
    states = []
    pairs = zip(batches._index_queues, batches._workers, strict=True)
    for index, (orders, worker) in enumerate(pairs):
        receiver, sender = Pipe(duplex=False)
        with receiver, sender:
            orders.put(_Errand(sender, wanted[index] if wanted else None))
            while not (ready := wait([receiver, worker.sentinel], _DRAIN_SECONDS)):
                if not is_in_use:
                    _drain(batches)
            if receiver not in ready:
                return None
            states.append(receiver.recv_bytes())
    return states if all(states) else None


class Workers:
    """It is one more generator of the loop, whose state is that between two passes."""

    def __init__(self, loader: object, generators: Sequence[Any]) -> None:
        inner = (loader, *getattr(loader, "__dict__", {}).values())
        found = (each for each in inner if isinstance(each, DataLoader) and each.persistent_workers)
        self._loader: Any = next(found, None)
        self._generators = list(generators)
        self._state: Record | None = None  # before they have started
        self._settled: Record | None = None  # the one that they have
        self._birth: Record | None = None  # the random state from which they drew their seeds
        self._has_run = self._loader is not None  # since the state was taken
        self.settle(is_in_use=True)

    def get_state(self) -> Record | None:
        return self._state

    def set_state(self, state: Record | None) -> None:
        """It counts from the next pass on."""
        self._state = state

    def settle(self, is_in_use: bool = False) -> None:
        """After a pass, or in one that began before track()."""
        if self._has_run and self._loader._iterator is not None:
            states = _visit(self._loader._iterator, is_in_use=is_in_use)
            self._state = self._settled = {"birth": self._birth, "workers": states}
        self._has_run = False

    def begin_pass(self) -> bool:
        """Gives them the state that was set. True if that may change the loop's generators."""
        loader, state = self._loader, self._state
        self._has_run = loader is not None
        if loader is None or (state and state is self._settled):
            return False
        if state:
            self._take_up(state)
        else:
            loader._iterator, self._birth = None, _random.capture(self._generators)
        return bool(state)

    def _take_up(self, state: Record) -> None:
        loader, self._birth = self._loader, state["birth"]
        if loader._iterator is None:
            if self._birth:
                _random.restore(self._birth, self._generators)
            DataLoader.__iter__(loader)
        states = state["workers"]
        if len(states or ()) != loader.num_workers or not _visit(loader._iterator, states):
            warnings.warn(
                "the random state inside the loader's persistent workers could not be restored: "
                "their number or their dataset's generators differ, or they had ended",
                stacklevel=2,
            )

    def let_go(self) -> None:
        self._loader, self._has_run = None, False
