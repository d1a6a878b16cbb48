"""One stage's forward and backward, as the runtime asks for them."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from ..._errors import Invalid
from .. import _cuda
from . import _parcels
from ._buffers import Buffers, BufferState
from ._data import Batches
from ._intercept import mark_layers
from ._parcels import Claim, Parcel
from ._relay import Handover, Relay
from ._split import Split
from ._task import Modes, Outcome, Task
from ._trees import map_tensors
from ._weights import Weights


@dataclass
class _Flight:
    """A micro-batch between its forward and its backward."""

    leaves: dict[int, Tensor] = field(default_factory=dict)
    outputs: dict[int, Tensor] = field(default_factory=dict)
    loss: Tensor | None = None  # summed
    # For a repeat: what the first forward began with.
    batch: Handover | None = None
    buffers: dict[str, Tensor] = field(default_factory=dict)


class Stage:
    """A `step` is a wp_pass. The task's model is of no other use afterwards."""

    def __init__(
        self,
        task: Task,
        batches: Batches,
        split: Split,
        stage: int,
        dtype: torch.dtype,
        device: torch.device,
    ) -> None:
        self._task, self._batches, self._dtype, self._device = task, batches, dtype, device
        self._is_first, self._is_last = stage == 0, stage == len(split.starts) - 1
        self._border = split.border(stage)
        names = {name for name, users in split.users.items() if stage in users}
        components = [component for component in split.components if stage in component.users]
        self._weights = Weights(task.model, components, names, dtype, device)
        self._buffers = Buffers(task.model, names)
        self.state = BufferState(self._buffers, stage, device)
        self._modes = Modes(task.model)
        self._flights: dict[tuple[int, int], _Flight] = {}
        self._outcomes: list[Outcome] = []
        mark_layers(task.model, split.survey.modules())

    def forward(self, step: Any, claim: Claim) -> None:
        self._modes.set(training=not step.evaluates)
        self._weights.bind(step.weights, step.weights_id)
        given = self._input(step)
        flight = _Flight()
        buffers = self._buffers.copy() if step.will_repeat else {}
        with self._conditions(step):
            relay = Relay(given, self._border, self._device)
            flight.leaves = relay.leaves
            if self._is_last:
                flight.loss = self._account(step, relay.finish(self._task), given.examples)
            else:
                with self._modes.kept():
                    handed = relay.advance(self._task)
                flight.outputs = {
                    number: handed.tensors[number] for number in handed.needs_gradient
                }
                if not step.is_repeat:
                    _parcels.write(handed.pack(), claim, step.on_gpu)
        if step.will_repeat and not step.is_repeat:
            flight = _Flight(batch=given if self._is_first else None, buffers=buffers)
        if not step.evaluates:
            self._flights[step.epoch, step.index] = flight
        if step.on_gpu and self._device.type == "cuda":
            _cuda.fence(self._device).synchronize()

    def backward(self, step: Any, claim: Claim) -> None:
        self._modes.set(training=True)  # a checkpointed layer runs again
        self._weights.bind(step.weights, step.weights_id)
        self._weights.bind_gradients(step)
        self._weights.prefetch(step)
        flight = self._flights.pop((step.epoch, step.index))
        if not self._is_last:
            numbers, gradients = _parcels.read(step.d_output, step.on_gpu)
            roots = [flight.outputs[number] for number in numbers]
            moved = [each.to(root.device) for each, root in zip(gradients, roots, strict=True)]
            torch.autograd.backward(roots, moved)
        elif flight.loss is not None:
            torch.autograd.backward(flight.loss * step.loss_scale)
        if not self._is_first:
            found = {n: leaf.grad for n, leaf in flight.leaves.items() if leaf.grad is not None}
            _parcels.write(Parcel(list(found), list(found.values())), claim, step.on_gpu)
        self._weights.end_backward()
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)  # so that the runtime's times are the GPU's
            step.gpu_bytes = torch.cuda.max_memory_allocated(self._device)

    def end_evaluation(self) -> dict[str, float]:
        outcomes, self._outcomes = self._outcomes, []
        figures = self._task.metrics(outcomes) if self._task.metrics and outcomes else {}
        return {str(name): float(value) for name, value in figures.items()}

    def _input(self, step: Any) -> Handover:
        if not self._is_first:
            return Handover.unpack(_parcels.read(step.input, step.on_gpu))
        if step.is_repeat and (kept := self._flights[step.epoch, step.index].batch):
            return kept
        if step.evaluates:
            return Handover.begin(self._batches.evaluation(step.index), self._device)
        return Handover.begin(self._batches.training(step.epoch, step.index), self._device)

    def _conditions(self, step: Any) -> ExitStack:
        stack = ExitStack()
        stack.enter_context(torch.set_grad_enabled(not step.evaluates))
        if self._dtype is not torch.float32:
            stack.enter_context(torch.autocast(self._device.type, self._dtype, cache_enabled=False))
        if step.is_repeat:
            stack.enter_context(
                self._buffers.replaced_by(self._flights[step.epoch, step.index].buffers)
            )
        # A forward that will be repeated still builds its graph, to learn what needs a gradient.
        keeps = step.is_repeat or not step.will_repeat
        pack = self._weights.pack if keeps else lambda _: None
        stack.enter_context(saved_tensors_hooks(pack, self._weights.unpack))
        stack.enter_context(self._weights.kept_from_other_hooks())
        return stack

    def _account(self, step: Any, outcome: Outcome, examples: int) -> Tensor | None:
        """The summed loss; None if the micro-batch has nothing to learn from."""
        if outcome.loss.numel() != 1:
            raise Invalid(f"a task's loss must be one number, not {list(outcome.loss.shape)}")
        weight = float(examples if outcome.weight is None else outcome.weight)
        if weight and not step.evaluates and not outcome.loss.requires_grad:
            raise Invalid("the task's loss has no gradient: it is detached from every parameter")
        mean = outcome.loss.float() if weight else torch.zeros(())
        step.loss, step.count, step.examples = mean.item() * weight, weight, examples
        if step.evaluates and self._task.metrics:
            outputs = map_tensors(outcome.outputs, _for_metrics)
            self._outcomes.append(Outcome(mean.cpu(), weight, outputs))
        return mean * weight if weight else None


def _for_metrics(tensor: Tensor) -> Tensor:
    return tensor.to("cpu", torch.float32 if tensor.is_floating_point() else None, copy=True)
