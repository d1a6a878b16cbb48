"""Multi-task training in one process, as docs/multitask.md states it."""

from collections import Counter
from statistics import fmean

import torch

from tests.end_to_end.reference import _bits


def draw(tasks, rank, step, sampling="weighted", seed=0):
    begun = [
        name
        for name, keys in sorted(tasks.items())
        if keys.get("rank", 0) == rank and keys.get("first_step", 1) <= step
    ]
    if sampling == "round_robin":
        return begun[(step - 1) % len(begun)]
    weights = [tasks[name].get("weight", 1) for name in begun]
    point = sum(weights) * (_bits(_bits(_bits(seed, 2**64 - 2), rank), step) >> 11) / 2**53
    return next(name for i, name in enumerate(begun) if point < sum(weights[: i + 1]))


class Reference:
    """SGD with momentum, decay and a warm-up, in which every mistake in a step shows."""

    KEYS = (
        "optimizer={type: sgd, lr: 0.1, momentum: 0.9, weight_decay: 0.01}",
        "lr_schedule={type: constant, warmup_steps: 4}",
    )

    def __init__(self, tasks, components, loss_of):
        """`components` has lists of parameters, and `loss_of(task, turn)` gives a step's mean."""
        self.tasks, self.components, self.loss_of = tasks, components, loss_of
        self.turns, self.versions = Counter(), Counter()
        self.optimizers = {
            name: torch.optim.SGD(parameters, momentum=0.9, weight_decay=0.01)
            for name, parameters in components.items()
        }

    def step(self, number, sampling="weighted", clip_norm=0):
        """The step's line of metrics.jsonl."""
        ranks = sorted({keys.get("rank", 0) for keys in self.tasks.values()})
        losses, trainers = {}, Counter()
        for task in (draw(self.tasks, rank, number, sampling) for rank in ranks):
            loss = self.loss_of(task, self.turns[task])
            loss.backward()
            losses[f"loss/{task}"] = loss.item()
            self.turns[task] += 1
            trainers.update(set(self.tasks[task]["components"]))
        for name, count in trainers.items():
            for parameter in self.components[name]:
                parameter.grad /= count
        if clip_norm:
            trained = [each for name in trainers for each in self.components[name]]
            assert torch.nn.utils.clip_grad_norm_(trained, clip_norm) > clip_norm
        for name in trainers:
            optimizer = self.optimizers[name]
            optimizer.param_groups[0]["lr"] = 0.1 * min(self.versions[name] / 4, 1)
            optimizer.step()
            optimizer.zero_grad()
            self.versions[name] += 1
        return {"loss": fmean(losses.values()), **losses}


def losses_in(line, start="loss"):
    return {name: value for name, value in line.items() if name.startswith(start)}


def outcome(weighpoint, out="run"):
    """Every figure that does not depend on the clock, and every task's model."""
    lines = [losses_in(line, ("step", "loss", "val_")) for line in weighpoint.metrics(out)]
    files = sorted((weighpoint.folder / out).glob("model/*/model.safetensors"))
    assert files
    return lines, {file.parent.name: file.read_bytes() for file in files}
