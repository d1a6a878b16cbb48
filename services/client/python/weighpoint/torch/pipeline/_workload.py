"""A task, cut into stages: all that the runtime asks about besides a stage's passes."""

import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from ..._errors import Invalid
from ._buckets import Cutter, bucket_task
from ._buffers import Buffers, read_state
from ._components import named_components
from ._data import Batches
from ._split import Split, find_starts
from ._stage import Stage
from ._survey import survey_of
from ._task import Task, TaskFunction, build

# The names of more could outgrow the 1 MiB that the service allows a model's description.
_MAX_LABELS = 4096


@dataclass(frozen=True)
class Recipe:
    """What a job says about its task."""

    function: TaskFunction
    args: Mapping[str, Any] = field(default_factory=dict)
    stages: int = 1
    cuts: Sequence[str] = ()
    micro_batch: int = 1
    seed: int = 0
    cut_buckets: Cutter | None = None
    components: Mapping[str, Any] | None = None  # for one of a job's `tasks`

    def build(self) -> Task:
        return build(self.function, self.args, self.seed)


class Workload:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        task = recipe.build()
        survey = survey_of(task, recipe.stages, recipe.cuts, recipe.seed)
        self.split = Split(task.model, survey, find_starts(survey, recipe.stages, recipe.cuts))
        self.split.check_buffers()
        if recipe.components:
            self.split.components = named_components(task.model, recipe.components)
        self.components = self.split.components
        cut = recipe.cut_buckets
        self._buckets = bucket_task(task, cut, recipe.seed) if cut else None
        self.description = self._describe(task)
        self._whole: Task | None = task

    def initialize(self, component: int, values: Tensor) -> None:
        self._whole = self._take()
        self.components[component].copy_values(self._whole.model, values)

    def open_stage(self, stage: int, dtype: torch.dtype, device: torch.device) -> Stage:
        task = self._take()
        return Stage(task, self._batches(task), self.split, stage, dtype, device)

    def write_model(
        self, folder: Path, read: Callable[[int], Tensor], states: Sequence[bytes]
    ) -> None:
        task = self._take()
        parameters = dict(task.model.named_parameters())
        for index, component in enumerate(self.split.components):
            pieces = read(index).split_with_sizes(component.sizes()) if component.shapes else ()
            for name, piece in zip(component.shapes, pieces, strict=True):
                parameters[name].detach().copy_(piece.view(component.shapes[name]))
        for saved in states:
            Buffers(task.model).put(read_state(saved))
        model: Any = task.model
        if hasattr(model, "save_pretrained"):
            model.save_pretrained(str(folder))
        else:
            _save_state(model, folder / "model.safetensors")
        for companion in task.save_with:
            companion.save_pretrained(str(folder))

    def release(self) -> None:
        """Lets go of the whole model, which is built again if it is needed."""
        self._whole = None

    def _take(self) -> Task:
        """A whole model with its first weights. None is kept while a stage trains."""
        task, self._whole = self._whole or self._recipe.build(), None
        return task

    def _batches(self, task: Task) -> Batches:
        return Batches(task, self._recipe.micro_batch, self._recipe.seed, self._buckets)

    def _describe(self, task: Task) -> dict[str, Any]:
        shapes = {
            name: shape
            for component in self.split.components
            for name, shape in component.shapes.items()
        }
        if not shapes:
            raise Invalid("the task's model has no parameter that requires a gradient")
        batches = self._batches(task)
        return {
            "components": [
                {"name": component.name, "users": component.users, "tensors": component.shapes}
                for component in self.split.components
            ],
            "hidden_matrices": hidden_matrices(task.model, self.split.survey.output_matrix),
            "identity": {
                **shapes_identity(sorted(shapes.items())),
                **batches.identity(),
            },
            "model": _describe_for_readers(task.model),
            "epoch_batches": batches.per_epoch,
            "held_out_batches": batches.held_out,
        }


def _describe_for_readers(model: Any) -> dict[str, Any]:
    described = {"has_frozen": not all(each.requires_grad for each in model.parameters())}
    if not hasattr(getattr(model, "config", None), "to_json_string"):
        return described
    # JSON has no infinity or NaN.
    config = json.loads(model.config.to_json_string(), parse_constant=lambda _: None)
    config["architectures"] = [type(model).__name__]  # as `save_pretrained` sets it
    if len(config.get("id2label") or ()) > _MAX_LABELS:
        config["num_labels"] = len(config.pop("id2label"))
        config.pop("label2id", None)
    return {**described, "config": config, "base_model": str(model.config.name_or_path)}


def shapes_identity(shapes: list[tuple[str, tuple[int, ...]]]) -> dict[str, str]:
    checksum = zlib.crc32(repr(shapes).encode())
    return {"model.parameters": f"{len(shapes)} tensors, checksum of shapes {checksum:08x}"}


def hidden_matrices(model: nn.Module, output_matrix: str | None = None) -> list[str]:
    """Those that Muon takes."""
    tables = {
        id(module.weight)
        for module in model.modules()
        if isinstance(module, nn.Embedding | nn.EmbeddingBag)
    }
    return [
        name
        for name, parameter in model.named_parameters()
        if parameter.dim() == 2 and id(parameter) not in tables and name != output_matrix
    ]


def _save_state(model: nn.Module, path: Path) -> None:
    """A tied tensor is written under each of its names, as `load_state_dict` expects."""
    tensors, seen = {}, set()
    for name, tensor in model.state_dict().items():
        place = tensor.untyped_storage().data_ptr()
        tensors[name] = (tensor.clone() if place in seen else tensor).contiguous()
        seen.add(place)
    safetensors.torch.save_file(tensors, path, metadata={"format": "pt"})
