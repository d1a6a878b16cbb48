"""Where a task's model can be cut, and what each layer costs on this machine.

`weighpoint plan` runs this module, which reads one line of JSON and answers with another.
"""

import itertools
import json
import os
import sys
import time
import traceback
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from ..._errors import Error, Unsupported
from ._buffers import Buffers
from ._data import Batches
from ._intercept import Function, Keywords, mark_layers
from ._rank import opened, recipe_of
from ._relay import Border, Handover, Relay
from ._split import Split, find_starts, safe_starts
from ._survey import survey_of
from ._surveyor import Survey
from ._task import Task
from ._workload import Recipe, hidden_matrices

__all__ = ["Layer", "Profile", "Recipe", "measure"]

REPEATS = 3  # the first warms up


@dataclass
class Layer:
    """For one micro-batch in fp32. A stage can begin at any layer, by `pipeline.cuts`."""

    name: str
    stage: int  # under the recipe's cuts
    parameters: dict[str, list[int]]  # the shapes of the trainable ones; layers may share some
    frozen_bytes: int
    forward_seconds: float = float("inf")
    backward_seconds: float = float("inf")
    activation_bytes: int = 0  # kept for backward
    output_bytes: int = 0  # what a cut after it sends forward


@dataclass
class Profile:
    layers: list[Layer]
    hidden_matrices: dict[str, bool]  # as keys


def _now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


class _TimedRelay(Relay):
    """Leaves out the replay, which a stage of many layers does once."""

    def __init__(self, given: Handover, border: Border, device: torch.device, name: str) -> None:
        super().__init__(given, border, device)
        self._name = name
        self.began = _now(device)

    def layer(self, name: str, function: Function, args: Any, kwargs: Keywords) -> Any:
        if name == self._name:
            self.began = _now(self._device)
        return super().layer(name, function, args, kwargs)


def _forward(task: Task, relay: _TimedRelay, is_last: bool, layer: Layer) -> Handover | Tensor:
    saved: dict[int, int] = {}

    def count(tensor: Tensor) -> Tensor:
        if tensor.layout is torch.strided and not any(
            isinstance(each, nn.Parameter) for each in (tensor, tensor._base)
        ):
            saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with saved_tensors_hooks(count, lambda tensor: tensor):
        result = relay.finish(task).loss if is_last else relay.advance(task)
    layer.activation_bytes = sum(saved.values())
    return result


class _Uncuttable(Exception):
    """The model refuses to have a stage that begins at this layer."""

    def __init__(self, index: int, refusal: Unsupported) -> None:
        self.index, self.refusal = index, refusal


def _time_layers(
    task: Task, split: Split, given: Handover, device: torch.device, layers: list[Layer]
) -> None:
    buffers = Buffers(task.model)
    for index, layer in enumerate(layers):
        relay = _TimedRelay(given, split.border(index), device, layer.name)
        try:
            with buffers.replaced_by(buffers.get()):  # a replay may assign one that has no values
                result = _forward(task, relay, layer is layers[-1], layer)
        except Unsupported as refusal:
            raise _Uncuttable(index, refusal) from None
        layer.forward_seconds = min(layer.forward_seconds, _now(device) - relay.began)
        if isinstance(result, Handover):
            given, outputs = result, list(result.tensors.values())
            layer.output_bytes = sum(tensor.nbytes for tensor in outputs)
            given.tensors = {number: each.detach() for number, each in given.tensors.items()}
        else:
            outputs = [result]
        roots = [tensor for tensor in outputs if tensor.requires_grad]
        gradients = [torch.ones_like(root) for root in roots]
        began = _now(device)
        torch.autograd.backward(roots, gradients)
        layer.backward_seconds = min(layer.backward_seconds, _now(device) - began)
        task.model.zero_grad()


def _describe(
    model: nn.Module, survey: Survey, firsts: list[int], starts: list[int]
) -> list[Layer]:
    """Each stands for the survey's layers from one of `firsts` to the next."""
    named = dict(model.named_parameters())
    trained = {name: list(each.shape) for name, each in named.items() if each.requires_grad}
    layers = []
    for first, end in itertools.pairwise([*firsts, len(survey.layers)]):
        tensors = {name for layer in survey.layers[first:end] for name in layer.tensors}
        layers.append(
            Layer(
                survey.layers[first].name,
                sum(start <= first for start in starts[1:]),
                {name: shape for name, shape in trained.items() if name in tensors},
                sum(named[name].nbytes for name in named.keys() & tensors - trained.keys()),
            )
        )
    return layers


def measure(recipe: Recipe, device: str = "cpu") -> Profile:
    """On the first micro-batch, with the whole model on the device.

    A layer at which no stage can begin counts as a part of the one before it.
    """
    task, place = recipe.build(), torch.device(device)
    survey = survey_of(task, recipe.stages, recipe.cuts, recipe.seed)
    starts = find_starts(survey, recipe.stages, recipe.cuts)
    Split(task.model.to(place), survey, starts).check_buffers()
    hidden = dict.fromkeys(hidden_matrices(task.model, survey.output_matrix), True)
    batch = Batches(task, recipe.micro_batch, recipe.seed).training(0, 0)
    mark_layers(task.model, survey.modules())
    firsts = sorted({*starts, *safe_starts(survey)})
    while True:
        split, layers = (
            Split(task.model, survey, firsts),
            _describe(task.model, survey, firsts, starts),
        )
        try:
            for _ in range(REPEATS):
                _time_layers(task, split, Handover.begin(batch, place), place, layers)
            return Profile(layers, hidden)
        except _Uncuttable as found:
            if firsts.pop(found.index) in starts:
                raise found.refusal from None


def _answer(words: list[str], threads: int, on_gpu: bool) -> dict[str, Any]:
    torch.set_num_threads(threads)
    try:
        with opened([*words, "--rank=0"]) as (_, job):
            return asdict(measure(recipe_of(job, None), "cuda" if on_gpu else "cpu"))
    except Error as refusal:
        return {"error": str(refusal)}
    except Exception as failure:
        traceback.print_exc()
        return {"error": f"the task failed: {failure!r}"}


def main() -> None:
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)  # what the task prints is no part of the answer
        print(json.dumps(_answer(**json.loads(sys.stdin.readline()))), file=answers)


if __name__ == "__main__":
    main()
