"""One rank of a job, from its words to its end."""

import ctypes
import functools
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import _c
from ._buckets import Buckets, Numbers
from ._callbacks import Callbacks, invoke
from ._own_service import own_service
from ._serving import serve
from ._task import TaskFunction, find_function
from ._tasks import Tasks
from ._workload import Recipe, Workload


@contextmanager
def opened(words: Sequence[str]) -> Iterator[tuple[int, Any]]:
    """The wp_rank, and what wp_rank_job says."""
    encoded = (ctypes.c_char_p * (len(words) + 1))(*map(os.fsencode, words))
    rank = invoke(_c.rank_open, encoded)
    try:
        yield rank, SimpleNamespace(**json.loads(_c.rank_job(rank)))
    finally:
        _c.rank_free(rank)


def recipe_of(job: Any, function: TaskFunction | None) -> Recipe:
    function = function or find_function(job.task)
    return Recipe(function, job.args or {}, job.stages, job.cuts or (), job.micro_batch, job.seed)


def _cut_buckets(rank: int, lengths: Numbers, in_order: bool) -> Buckets:
    order, firsts = np.empty_like(lengths), np.empty(len(lengths) + 1, np.int64)
    given, results = (lengths.ctypes.data, len(lengths)), (order.ctypes.data, firsts.ctypes.data)
    count = invoke(_c.rank_cut_buckets, rank, *given, in_order, *results)
    return Buckets(order, firsts[: count + 1].copy())


def workload_of(rank: int, job: Any, function: TaskFunction | None) -> Workload | Tasks:
    recipe = recipe_of(job, function)
    if job.bucketing:
        recipe = replace(recipe, cut_buckets=functools.partial(_cut_buckets, rank))
    return Tasks(recipe, job.tasks, job.rank) if job.tasks else Workload(recipe)


def train(task: TaskFunction | None = None, *words: str) -> None:
    """Runs this process's rank of a job, as under torchrun, and returns when the job is done.

    `task` is called with the job's `model.args`; by default it is the job's `model.task`. `words`
    are those of `weighpoint worker`, by default the script's own arguments.
    """
    named = ["model.task=__main__:task"] if task else []
    with opened([*(words or sys.argv[1:]), *named]) as (rank, job):
        if hasattr(job, "serves"):
            serve(rank, job, task or find_function(job.task))
            return
        callbacks = Callbacks(workload_of(rank, job, task))
        with nullcontext() if job.has_services else own_service(rank, job):
            callbacks.run(rank)
