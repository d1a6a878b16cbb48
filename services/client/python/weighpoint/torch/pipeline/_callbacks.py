"""A Workload as the library calls it."""

import ctypes
import functools
import json
import math
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from ..._c import Call
from ..._errors import BY_CODE, Error, Unavailable
from .. import _cuda
from . import _c
from ._parcels import tensor_at
from ._stage import Stage
from ._tasks import Tasks, TaskStages
from ._workload import Workload

_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


class Stopped(Error):
    """A signal has made the job commit and end early. The same command resumes it."""


def invoke(function: Any, *arguments: Any) -> Any:
    call = Call()
    result = function(*arguments, call)
    if call.code:
        kind = Stopped if call.code == _c.INTERRUPTED else BY_CODE.get(call.code, Error)
        raise kind(call.message.decode(errors="replace"))
    return result


def describe_failure(failure: BaseException, call: Any) -> None:
    codes = {kind: code for code, kind in BY_CODE.items()} | {Stopped: _c.INTERRUPTED}
    call.code = codes.get(type(failure), _c.INTERNAL)  # type: ignore[arg-type]
    text = str(failure) if isinstance(failure, Error) else f"{type(failure).__name__}: {failure}"
    call.message = text.replace("\0", "").encode(errors="replace")[: Call.message.size - 1]


def place_of(stage: Any) -> tuple[torch.dtype, torch.device]:
    """Makes a wp_stage's threads and GPU those of this process."""
    torch.set_num_threads(stage.threads)
    device = torch.device("cpu") if stage.gpu < 0 else torch.device("cuda", stage.gpu)
    if stage.gpu >= 0:
        torch.cuda.set_device(device)
    return _DTYPES[stage.precision], device


class CallbackTable:
    """A wp_workload whose callbacks are the methods of the same names."""

    _stage: Any

    def __init__(self, description: dict[str, Any]) -> None:
        self._given = b""
        self._pinned: set[int] = set()
        self.table = _c.Workload(
            description=json.dumps(description).encode(),
            gpus=torch.cuda.device_count() if torch.cuda.is_available() else 0,
            cpu_has_bf16=torch.cpu._is_avx512_bf16_supported(),
            takes_gpu_memory=True,
            **{name: kind(self._guard(getattr(self, name))) for name, kind in _c.CALLBACKS.items()},
        )

    def _guard(self, method: Callable[..., None]) -> Callable[..., bool]:
        def guarded(_context: Any, *arguments: Any) -> bool:
            try:
                method(*arguments[:-1])
            except BaseException as failure:
                self._note_failure(failure, arguments[-1].contents)
                return False
            return True

        return guarded

    def _note_failure(self, failure: BaseException, call: Any) -> None:
        describe_failure(failure, call)

    def forward(self, step: Any) -> None:
        self._stage.forward(step.contents, functools.partial(invoke, _c.pass_claim, step))

    def backward(self, step: Any) -> None:
        self._stage.backward(step.contents, functools.partial(invoke, _c.pass_claim, step))

    def pin(self, address: int, size: int) -> None:
        """It must not fail, or that would be taken for the job's failure."""
        if size and _cuda.try_to_pin(address, size):
            self._pinned.add(address)
        elif not size and address in self._pinned:
            self._pinned.remove(address)
            with suppress(RuntimeError):
                torch.cuda.synchronize()  # a pass that failed may have left copies under way
            _cuda.unpin(address)

    def _give(self, content: bytes, place: Any) -> None:
        self._given = content
        place.contents.data = ctypes.cast(ctypes.c_char_p(content), ctypes.POINTER(ctypes.c_char))
        place.contents.size = len(content)


class Callbacks(CallbackTable):
    def __init__(self, workload: Workload | Tasks) -> None:
        self._workload = workload
        self._stage: Stage | TaskStages
        self._failure: BaseException | None = None
        super().__init__(workload.description)

    def run(self, rank: int) -> None:
        """What a callback raises comes out of this, with its traceback."""
        try:
            invoke(_c.rank_run, rank, self.table)
        except Error:
            if self._failure is None:
                raise
        if self._failure is not None:
            raise self._failure

    def _note_failure(self, failure: BaseException, call: Any) -> None:
        # The library's own failures, such as a lost link, are for it to mend or to tell.
        self._failure = None if isinstance(failure, Stopped | Unavailable) else failure
        describe_failure(failure, call)

    def initialize(self, component: int, values: int) -> None:
        self._workload.initialize(
            component, tensor_at(values, self._size(component), torch.float32)
        )

    def open_stage(self, stage: Any) -> None:
        vars(self).pop("_stage", None)
        self._stage = self._workload.open_stage(stage.contents.stage, *place_of(stage.contents))

    def save_state(self, saved: Any) -> None:
        self._give(self._stage.state.save(), saved)

    def restore_state(self, stages: Any, count: int) -> None:
        self._stage.state.restore(read_states(stages, count))

    def average_state(self, replicas: Any, count: int) -> None:
        self._stage.state.average(read_states(replicas, count))

    def end_evaluation(self, figures: Any) -> None:
        found = self._stage.end_evaluation().items()
        finite = {name: value if math.isfinite(value) else None for name, value in found}
        self._give(json.dumps(finite).encode(), figures)

    def write_model(self, folder: bytes, result: Any) -> None:
        def read(component: int) -> torch.Tensor:
            values = torch.empty(self._size(component), dtype=torch.float32)
            invoke(_c.result_read, result, component, values.data_ptr())
            return values

        vars(self).pop("_stage", None)
        states = read_states(result.contents.states, result.contents.state_count)
        self._workload.write_model(Path(os.fsdecode(folder)), read, states)

    def _size(self, component: int) -> int:
        return sum(self._workload.components[component].sizes())


def read_states(states: Any, count: int) -> list[bytes]:
    return [ctypes.string_at(each.data, each.size) if each.size else b"" for each in states[:count]]
