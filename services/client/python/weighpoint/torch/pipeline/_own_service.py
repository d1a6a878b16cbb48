"""The service of a job that names none: rank 0 starts it, and tells the others through torchrun."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from torch._C._distributed_c10d import HashStore, PrefixStore, Store
from torch.distributed import DistError
from torch.distributed.rendezvous import rendezvous

from ..._errors import Invalid
from ..._service import connect
from . import _c
from ._callbacks import Stopped, invoke

# For another rank to build its task, and to write the model.
_PATIENCE = timedelta(hours=6)


def _open_store(job: Any) -> Store:
    if job.ranks == 1:
        return HashStore()
    if int(os.environ.get("LOCAL_WORLD_SIZE", 0)) != job.ranks:
        raise Invalid(
            "the job needs 'services', such as services=127.0.0.1:7070, "
            "unless torchrun starts all its ranks on one machine"
        )
    store, _, _ = next(rendezvous("env://", timeout=_PATIENCE))
    # The store outlives a restart, and a script may train several jobs.
    restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    turn = store.add(f"weighpoint/{restart}/turns/{job.rank}", 1)
    return PrefixStore(f"weighpoint/{restart}/{turn}", store)


@contextmanager
def own_service(rank: int, job: Any) -> Iterator[None]:
    store = _open_store(job)
    if job.rank > 0:
        _c.rank_use_service(rank, *map(str.encode, json.loads(store.get("service"))))
        try:
            yield
        finally:
            with suppress(DistError):  # rank 0 has failed, and the store was its own
                store.set(f"ended/{job.rank}", "")
        return
    name = invoke(_c.rank_claim_folder, rank)
    others = [f"ended/{other}" for other in range(1, job.ranks)]
    with connect(Path(job.out, "state")) as service:
        store.set("service", json.dumps([name.decode(), service.address]))
        _c.rank_use_service(rank, name, service.address.encode())
        try:
            yield
        except Stopped:
            with suppress(DistError):
                store.wait(others, timedelta(seconds=10))
            raise
        store.wait(others, _PATIENCE)
