"""A rank that serves a PyTorch module: what the library asks of it besides the passes."""

import json
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from ..._errors import Error, Invalid
from ..._service import connect
from .._schema import TYPES, Schema
from . import _c
from ._callbacks import CallbackTable, describe_failure, invoke, place_of, read_states
from ._components import Component, trained_parameters
from ._parcels import tensor_at
from ._seeds import Purpose, seed_all, seed_of
from ._served import Served, ServedStage
from ._task import prepare_model
from ._workload import hidden_matrices, shapes_identity


class _Server(CallbackTable):
    def __init__(self, served: Served, seed: int) -> None:
        self._module, self._seed = served.module, seed
        self._stage: ServedStage
        self.schemas = served.schemas()
        self._component = Component.of("stage0", trained_parameters(served.module))
        shapes = self._component.shapes
        super().__init__(
            {
                "components": [{"name": "stage0", "users": [0], "tensors": shapes}],
                "hidden_matrices": hidden_matrices(served.module),
                # In their order, which is that of the component.
                "identity": shapes_identity(list(shapes.items())),
            }
        )

    def _note_failure(self, failure: BaseException, call: Any) -> None:
        """It is the caller's to hear of, and the server goes on."""
        if not isinstance(failure, Error):
            failure = Invalid(f"the module fails: {type(failure).__name__}: {failure}")
        describe_failure(failure, call)

    def initialize(self, _component: int, values: int) -> None:
        room = tensor_at(values, sum(self._component.sizes()), torch.float32)
        self._component.copy_values(self._module, room)

    def open_stage(self, stage: Any) -> None:
        place = place_of(stage.contents)
        self._stage = ServedStage(self._module, self.schemas, self._component, self._seed, *place)

    def save_state(self, saved: Any) -> None:
        self._give(self._stage.save(), saved)

    def restore_state(self, stages: Any, count: int) -> None:
        self._stage.restore(*read_states(stages, count))

    def _refuse(self, *_: Any) -> None:
        raise Invalid("a served module is not part of a job")

    average_state = end_evaluation = write_model = _refuse


def _to_json(schemas: list[Schema]) -> list[dict[str, Any]]:
    names = {dtype: name for name, dtype in TYPES.items()}
    return [{"name": name, "type": names[dtype], "shape": shape} for name, dtype, shape in schemas]


def serve(rank: int, job: Any, function: Callable[..., Any]) -> None:
    seed_all(seed_of(job.seed, Purpose.BUILD))
    served = function(**(job.args or {}))
    if not isinstance(served, Served):
        kind = type(served).__name__
        raise Invalid(f"with --serve, model.task must return a Served, not a {kind}")
    prepare_model(served.module)
    server = _Server(served, job.seed)
    inputs, outputs = map(_to_json, server.schemas)
    schema = json.dumps({"inputs": inputs, "outputs": outputs}).encode()
    with ExitStack() as stack:
        if job.store:
            service = stack.enter_context(connect(Path(job.store)))
            _c.rank_use_service(rank, b"module", service.address.encode())
        invoke(_c.rank_serve, rank, server.table, schema)
