"""The processes that train copies of one model."""

import functools
import io
import itertools
import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")

_EXIT_PATIENCE = timedelta(minutes=2)
_groups: list[Any] = []  # the only references, so that end_groups() ends them


@functools.lru_cache(maxsize=1)
def _own_group(world: Any) -> tuple[int, Any]:
    """A CPU group's number, and its store. They outlive destroy_process_group(), for the exit."""
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    prefix = f"weighpoint/{attempt}/{len(_groups)}"
    shared = dist.distributed_c10d._get_default_store()
    store = dist.PrefixStore(prefix, shared)  # type: ignore[attr-defined]
    timeout = dist.constants.default_pg_timeout
    _groups.append(dist.ProcessGroupGloo(store, world.rank(), world.size(), timeout))
    return len(_groups) - 1, store


def end_groups() -> None:
    """Joins their threads: one that frees a tensor while Python ends aborts the process."""
    _groups.clear()


class Ranks:
    """Every rank must make the same calls in the same order. Rank 0 leads."""

    def __init__(self, distributed: bool) -> None:
        joined = distributed and dist.is_available() and dist.is_initialized()
        self.rank = dist.get_rank() if joined else 0
        self.size = dist.get_world_size() if joined else 1
        if self.size > 1:
            self._number, self._store = _own_group(dist.group.WORLD)

    @property
    def _group(self) -> Any:
        return _groups[self._number]

    def meet_at_exit(self) -> None:
        """Raises if some rank does not come: it may be waiting for this one in a collective."""
        if self.size > 1:
            self._store.set(f"exit/{self.rank}", "")
            self._store.wait([f"exit/{rank}" for rank in range(self.size)], _EXIT_PATIENCE)

    def any(self, flags: list[bool]) -> list[bool]:
        """For each flag, whether some rank has raised it."""
        if self.size == 1:
            return flags
        counts = torch.tensor(flags, dtype=torch.int32, device="cpu")
        self._group.allreduce([counts]).wait()
        return counts.bool().tolist()

    def _all_gather(self, own: torch.Tensor) -> list[torch.Tensor]:
        parts = [torch.empty_like(own) for _ in range(self.size)]
        self._group.allgather([parts], [own]).wait()
        return parts

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        if self.size == 1:
            return [value]
        torch.save(value, stream := io.BytesIO())  # pickle alone fails on types such as uint32
        data = bytearray(stream.getbuffer())
        sizes = list(map(int, self._all_gather(torch.tensor(len(data), device="cpu"))))
        parts = self._all_gather(torch.frombuffer(data.ljust(max(sizes)), dtype=torch.uint8))
        streams = (
            io.BytesIO(part[:n].numpy().tobytes()) for part, n in zip(parts, sizes, strict=True)
        )
        return [torch.load(each, weights_only=False) for each in streams]

    def lead(self, work: Callable[[], T]) -> T:
        """Runs `work` on the leader once all have come. All get its result, or its exception."""
        if self.size == 1:
            return work()
        self.any([False])
        outcome: tuple[Any, Exception | None] = None, None
        if self.rank == 0:
            try:
                outcome = work(), None
            except Exception as error:
                outcome = None, error
        result: T
        result, failure = self.gather(outcome)[0]
        if failure:
            raise outcome[1] or failure
        return result

    def broadcast(self, flat: torch.Tensor, owner: int) -> None:
        if flat.is_cpu:
            self._group.broadcast(flat.view(torch.uint8), owner).wait()
        else:
            dist.broadcast(flat, owner)

    def owners(self, sizes: Sequence[int]) -> list[int]:
        """A rank for each tensor: runs of neighbours, about equal in their elements."""
        total = sum(sizes) + 1
        ends = itertools.accumulate(sizes)
        return [(end - n // 2) * self.size // total for end, n in zip(ends, sizes, strict=True)]
