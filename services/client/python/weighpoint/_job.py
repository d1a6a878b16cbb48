"""Reading the model of a job while it trains."""

import ctypes
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from . import _c
from ._calls import Owned, array, choice, invoke, optional_count, text
from ._errors import Invalid
from ._service import Service
from ._tensors import Array, Dtype, from_tensor


@dataclass(frozen=True)
class Model:
    """One complete commit. weighpoint.h says more of each field."""

    step: int
    weights: dict[str, Array] = field(repr=False)
    config: dict[str, Any] | None
    adapter_config: dict[str, Any] | None
    base_model: str | None
    has_frozen: bool


class Job:
    """A job by its name, and the connections to all services that have its components."""

    def __init__(self, name: str, *services: Service) -> None:
        if not all(isinstance(each, Service) for each in services):
            raise Invalid("a job's services are connections from connect()")
        self._services = services
        handles = array(ctypes.c_void_p, [each._handle.value for each in services])
        self._job = _c.Job(text("a job's name", name), handles, len(services))

    def watch(self, *, timeout: float | None = None) -> Iterator[int]:
        """The step of the newest complete commit, and again whenever that is another."""
        known, step = None, ctypes.c_uint64()
        while True:
            invoke(_c.await_commit, self._job, optional_count("step", known), step, timeout=timeout)
            yield (known := step.value)

    def pull(
        self, step: int | None = None, *, dtype: Dtype = "fp32", timeout: float | None = None
    ) -> Model:
        """By default the newest complete commit. One that the job has released raises NotFound."""
        arguments = optional_count("step", step), choice("dtype", dtype, _c.DTYPES)
        owner = Owned(invoke(_c.pull_model, self._job, *arguments, timeout=timeout), _c.model_free)
        given = owner.value.contents
        tensors = given.tensors[: given.tensor_count]
        return Model(
            step=given.step,
            weights={each.name.decode(): from_tensor(each, owner) for each in tensors},
            config=json.loads(given.config or "null"),
            adapter_config=json.loads(given.adapter_config or "null"),
            base_model=given.base_model.decode() or None,
            has_frozen=given.has_frozen,
        )
