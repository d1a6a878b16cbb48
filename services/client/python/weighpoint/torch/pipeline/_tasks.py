"""A job's `tasks`: each has a model of its own, whose parameters lie in the components it names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from ..._errors import Invalid
from ._components import Component
from ._parcels import Claim
from ._stage import Stage
from ._workload import Recipe, Workload


class _Use(NamedTuple):
    """A component as one task has it."""

    task: str
    position: int
    component: Component


def _unpack(saved: bytes) -> dict[str, bytes]:
    arrays = safetensors.numpy.load(saved) if saved else {}
    return {task: array.tobytes() for task, array in arrays.items()}


@contextmanager
def _naming(task: str) -> Iterator[None]:
    try:
        yield
    except Invalid as refusal:
        raise Invalid(f"tasks.{task}: {refusal}") from None


class _States:
    """Each task keeps its own buffers. Rank 0 also holds the others', to write their models."""

    def __init__(self, stages: Mapping[str, Stage], ranks: Mapping[str, int], rank: int) -> None:
        self._stages = stages
        self._elsewhere = {task: at for task, at in ranks.items() if at and rank == 0}
        self._held: dict[str, bytes] = {}

    def save(self) -> bytes:
        saved = self._held | {task: stage.state.save() for task, stage in self._stages.items()}
        arrays = {task: np.frombuffer(each, np.uint8) for task, each in saved.items() if each}
        return safetensors.numpy.save(arrays) if arrays else b""

    def restore(self, stages: Sequence[bytes]) -> None:
        self._held = _unpack(stages[0])
        for task, stage in self._stages.items():
            stage.state.restore([self._held.pop(task, b"")])

    def average(self, ranks: Sequence[bytes]) -> None:
        states = [_unpack(saved) for saved in ranks] if self._elsewhere else []
        self._held = {task: states[at].get(task, b"") for task, at in self._elsewhere.items()}


class TaskStages:
    """The tasks of one rank, as one stage."""

    def __init__(self, stages: Mapping[str, Stage], ranks: Mapping[str, int], rank: int) -> None:
        self._stages, self._names = stages, list(ranks)
        self._latest = next(iter(stages.values()))
        self.state = _States(stages, ranks, rank)

    def forward(self, step: Any, claim: Claim) -> None:
        self._latest = self._stages[self._names[step.task]]
        self._latest.forward(step, claim)

    def backward(self, step: Any, claim: Claim) -> None:
        self._stages[self._names[step.task]].backward(step, claim)

    def end_evaluation(self) -> dict[str, float]:
        return self._latest.end_evaluation()


class Tasks:
    """A Workload for all tasks. They and their components are in the order of their names."""

    def __init__(self, recipe: Recipe, listed: Mapping[str, Any], rank: int) -> None:
        given = {name: listed[name] for name in sorted(listed) if listed[name] is not None}
        self._rank = rank
        self._ranks = {name: int(keys.get("rank") or 0) for name, keys in given.items()}
        self._workloads: dict[str, Workload] = {}
        self._firsts: dict[str, _Use] = {}  # by component
        for index, (name, keys) in enumerate(given.items()):
            args = {**recipe.args, **(keys.get("args") or {})}
            own = replace(
                recipe, args=args, seed=recipe.seed + index, components=keys["components"]
            )
            with _naming(name):
                self._add(name, Workload(own))
        self._firsts = dict(sorted(self._firsts.items()))
        self._uses = list(self._firsts.values())
        self.components = [use.component for use in self._uses]
        self.description = self._describe()

    def initialize(self, component: int, values: Tensor) -> None:
        task, position, _ = self._uses[component]
        self._workloads[task].initialize(position, values)
        self._release(task)

    def open_stage(self, stage: int, dtype: torch.dtype, device: torch.device) -> TaskStages:
        own = [task for task, rank in self._ranks.items() if rank == self._rank]
        stages = {task: self._workloads[task].open_stage(stage, dtype, device) for task in own}
        return TaskStages(stages, self._ranks, self._rank)

    def write_model(
        self, folder: Path, read: Callable[[int], Tensor], states: Sequence[bytes]
    ) -> None:
        saved, names = _unpack(states[0]), list(self._firsts)
        for task, workload in self._workloads.items():
            values = [read(names.index(component.name)) for component in workload.components]
            (folder / task).mkdir()
            workload.write_model(folder / task, values.__getitem__, [saved.get(task, b"")])

    def _add(self, task: str, workload: Workload) -> None:
        self._workloads[task] = workload
        self._release(task)
        for position, component in enumerate(workload.components):
            first = self._firsts.setdefault(component.name, _Use(task, position, component))
            if [*first.component.shapes.values()] != [*component.shapes.values()]:
                raise Invalid(
                    f"component '{component.name}' has other parameters than in '{first.task}'"
                )

    def _release(self, task: str) -> None:
        if self._ranks[task] != self._rank:
            self._workloads[task].release()

    def _describe(self) -> dict[str, Any]:
        """A tensor is called COMPONENT/NAME, with the name that it has in its first task."""
        each = {task: workload.description for task, workload in self._workloads.items()}
        return {
            "components": [
                {
                    "name": name,
                    "users": [0],
                    "tensors": {f"{name}/{own}": size for own, size in component.shapes.items()},
                }
                for name, (_, _, component) in self._firsts.items()
            ],
            "hidden_matrices": [
                f"{name}/{own}"
                for name, (task, _, component) in self._firsts.items()
                for own in each[task]["hidden_matrices"]
                if own in component.shapes
            ],
            "identity": {
                f"tasks.{task}.{name}": fact
                for task, described in each.items()
                for name, fact in described["identity"].items()
            },
            "model": {"has_frozen": any(own["model"]["has_frozen"] for own in each.values())},
            "tasks": [
                {name: described[name] for name in ("epoch_batches", "held_out_batches")}
                for described in each.values()
            ],
        }
