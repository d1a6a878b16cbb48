"""Runs the whole model on a few examples, to find its layers, and what no pipeline could train."""

from collections.abc import Collection

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from ..._errors import Invalid, Unsupported
from ._attributes import Attributes
from ._buffers import Buffers
from ._data import Batches
from ._intercept import mark_layers, module_of
from ._layers import choose_layers
from ._relay import Handover
from ._side_effects import SideEffects
from ._surveyor import CPU, Survey, Surveyor
from ._task import Modes, Task

SAMPLE_EXAMPLES = 2  # batch normalization needs more than one


def _is_statistic(model: nn.Module, buffer: str) -> bool:
    return isinstance(model.get_submodule(buffer.rpartition(".")[0]), _NormBase)


class _Rehearsal:
    """Forwards that leave the buffers as they were, and what they show."""

    def __init__(self, task: Task) -> None:
        self._task, self._modes = task, Modes(task.model)
        self._buffers, self._attributes = Buffers(task.model), Attributes(task.model)

    def run(self, batch: Handover, training: bool, survey: Survey) -> Tensor:
        model, buffers, first = self._task.model, self._buffers, self._buffers.get()
        self._modes.set(training)
        with torch.no_grad(), buffers.replaced_by(buffers.copy()):
            effects = SideEffects(model, buffers)
            loss = Surveyor(survey, model, batch, effects, self._attributes).run(self._task)
            if training:  # a first forward may well set up what it keeps
                effects.check()
            changed = buffers.differing_from(first)
        survey.changed_buffers |= {name for name in changed if not _is_statistic(model, name)}
        survey.leaking |= self._attributes.leaking()
        return loss

    def check_repeat(self, batch: Handover, loss: Tensor) -> None:
        """The last batch once more, as recomputation and a resume would compute it."""
        inherited = self._attributes.inherited()
        again = self.run(batch, True, Survey())
        self._attributes.check_repeat(inherited)
        if not torch.allclose(again, loss, rtol=1e-4, equal_nan=True):
            raise Unsupported(
                "the task gives another loss when a batch is repeated, so it keeps something "
                "between batches or has random numbers of its own; keep state in buffers, and "
                "draw from the global generators of PyTorch, NumPy or Python"
            )


def _look(task: Task, modules: Collection[str], seed: int) -> Survey:
    survey, rehearsal = Survey(), _Rehearsal(task)
    batches = Batches(task, SAMPLE_EXAMPLES, seed)
    unmark = mark_layers(task.model, modules)
    try:
        # Evaluation comes first, since training may leave out layers at random.
        held_out = batches.evaluation(0) if batches.held_out else batches.training(0, 0)
        rehearsal.run(Handover.begin(held_out, CPU), False, survey)
        batch = Handover.begin(batches.training(0, 0), CPU)
        loss = rehearsal.run(batch, True, survey)
        if not survey.leaking:  # or there will be another look
            rehearsal.check_repeat(batch, loss)
    finally:
        unmark()
    for layer in survey.layers:
        layer.tensors |= layer.owned - survey.changed_buffers
    return survey


def survey_of(task: Task, stages: int, cuts: Collection[str], seed: int) -> Survey:
    """Its layers include the `cuts`, and there are enough for the stages."""
    modules = dict(task.model.named_modules())
    for cut in cuts:
        if module_of(cut) not in modules or not cut:
            raise Invalid(f"pipeline.cuts: the model has no module '{cut}'")
    opened = {name for name in modules for cut in cuts if cut.startswith(f"{name}.")}
    while True:
        survey = _look(task, choose_layers(task.model, opened), seed)
        more = survey.leaking
        if not more and len(survey.layers) < stages:
            more = {name for name in survey.modules() if list(modules[name].children())}
            if not more:
                raise Invalid(
                    f"pipeline.stages is {stages}, but the model has only "
                    f"{len(survey.layers)} layers to share among them"
                )
        if not more:
            return survey
        opened |= more
