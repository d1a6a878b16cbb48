"""Stages in one process, driven as the runtime drives them, beside the unsplit model."""

import ctypes
import functools
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import weighpoint
from tests.services.hosted import zoo
from weighpoint.torch.pipeline import layers
from weighpoint.torch.pipeline._c import SUM_NOW
from weighpoint.torch.pipeline._data import Batches
from weighpoint.torch.pipeline._split import balance
from weighpoint.torch.pipeline._survey import survey_of
from weighpoint.torch.pipeline._workload import Recipe, Workload

MICRO_BATCH, IN_FLIGHT = 3, 4
CPU = torch.device("cpu")


class Pipeline:
    def __init__(self, recipe, dtype=torch.float32):
        workload = Workload(recipe)
        self.components = workload.split.components
        self.gradients = [torch.zeros(sum(each.sizes())) for each in self.components]
        self.flags = [[False] * len(each.shapes) for each in self.components]
        self.weights = [torch.empty_like(each) for each in self.gradients]
        for index, values in enumerate(self.weights):
            workload.initialize(index, values)
        self.weights = [each.to(dtype) for each in self.weights]
        self.stages = [workload.open_stage(s, dtype, CPU) for s in range(recipe.stages)]
        self.retired, self.inputs = [], {}

    def move_weights(self):
        self.retired.append(self.weights)
        self.weights = [each.clone() for each in self.weights]
        for old in self.retired[-1]:
            old.fill_(torch.nan)

    def call(self, stage, method, index, **fields):
        used = [i for i, each in enumerate(self.components) if stage in each.users]
        step = SimpleNamespace(
            **dict(evaluates=False, will_repeat=False, is_repeat=False, on_gpu=False) | fields,
            epoch=0, index=index, loss_scale=1.0, loss=None, summing=SUM_NOW,
            weights=[self.weights[i].data_ptr() for i in used], weights_id=[0] * len(used),
            gradients=[self.gradients[i].data_ptr() for i in used],
            has_gradient=[self.flags[i] for i in used],
            next_weights=[None] * len(used), next_weights_id=[0] * len(used), weight_sets=2,
        )  # fmt: skip
        sent = SimpleNamespace()

        def claim(size):
            sent.memory, sent.size = torch.empty(size, dtype=torch.uint8), size
            sent.data = ctypes.cast(sent.memory.data_ptr(), ctypes.POINTER(ctypes.c_char))
            return sent.memory.data_ptr()

        getattr(self.stages[stage], method)(step, claim)
        return sent, step.loss

    def forward(self, index, **fields):
        parcel = None
        for stage in range(len(self.stages)):
            self.inputs[stage, index] = parcel
            parcel, loss = self.call(stage, "forward", index, input=parcel, **fields)
        return loss

    def backward(self, index, repeats=False):
        parcel = None
        for stage in reversed(range(len(self.stages))):
            if repeats:
                self.call(stage, "forward", index, input=self.inputs[stage, index], is_repeat=True)
            parcel, _ = self.call(stage, "backward", index, d_output=parcel)

    def train(self, recomputes=False):
        losses = [self.forward(index, will_repeat=recomputes) for index in range(IN_FLIGHT)]
        for index in range(IN_FLIGHT):
            self.move_weights()
            self.backward(index, recomputes)
        gradients = {
            name: piece.view(shape)
            for each, flat, flags in zip(self.components, self.gradients, self.flags, strict=True)
            for (name, shape), piece, flag in zip(
                each.shapes.items(), flat.split(each.sizes()), flags, strict=True
            )
            if flag
        }
        return losses, gradients


def unsplit(recipe):
    task, losses = recipe.build(), []
    for index in range(IN_FLIGHT):
        outcome = task.run(Batches(task, MICRO_BATCH, recipe.seed).training(0, index).content)
        total = outcome.loss * (outcome.weight or MICRO_BATCH)
        total.backward()
        losses.append(total.item())
    named = task.model.named_parameters()
    return (losses, {name: each.grad for name, each in named if each.grad is not None}), task.model


def cut_everywhere(function):
    survey = survey_of(Recipe(function).build(), 1, (), 0)
    return Recipe(function, stages=len(survey.layers), micro_batch=MICRO_BATCH)


@pytest.mark.parametrize("recomputes", [False, True])
def test_an_awkward_model_cut_everywhere_equals_the_whole(recomputes):
    recipe = cut_everywhere(zoo.awkward)
    assert recipe.stages >= 9
    pipeline = Pipeline(recipe)
    expected, model = unsplit(recipe)
    assert "for_long.weight" in expected[1] and "unused.weight" not in expected[1]
    torch.testing.assert_close(pipeline.train(recomputes), expected, rtol=1e-5, atol=1e-4)
    buffers = {}
    for stage in pipeline.stages:
        buffers |= stage._buffers.get()
    torch.testing.assert_close(buffers, dict(model.named_buffers()))
    assert buffers["blocks.0.norm.num_batches_tracked"] == IN_FLIGHT


@pytest.mark.parametrize("name", ["gpt2", "mixtral", "bart", "albert", "vit"])
def test_models_of_transformers_need_no_change(name):
    recipe = Recipe(
        functools.partial(zoo.from_transformers, name), stages=4, micro_batch=MICRO_BATCH
    )
    torch.testing.assert_close(Pipeline(recipe).train(), unsplit(recipe)[0], rtol=1e-5, atol=1e-4)


def test_bf16_is_close():
    recipe = Recipe(zoo.awkward, stages=3, micro_batch=MICRO_BATCH)
    losses, gradients = Pipeline(recipe, torch.bfloat16).train()
    (expected_losses, expected), _ = unsplit(recipe)
    assert losses == pytest.approx(expected_losses, rel=0.05) and losses != expected_losses
    error = gradients["head.bias"] - expected["head.bias"]
    assert error.norm() < 0.1 * expected["head.bias"].norm()


def resident_bytes():
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[1]) * 4096


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_passes_under_way_hold_no_weights(dtype):
    """Matrices of 36 MiB and more, which malloc maps and unmaps one by one."""
    width = 4352
    pipeline = Pipeline(Recipe(lambda: zoo.chain(2, width), stages=1), dtype)
    pipeline.forward(0)
    before = resident_bytes()
    for index in range(1, 5):
        pipeline.weights = [each.clone() for each in pipeline.weights]
        pipeline.forward(index)
    assert resident_bytes() - before < width * width * dtype.itemsize


def test_only_what_later_stages_need_is_sent():
    recipe = Recipe(
        functools.partial(zoo.from_transformers, "gpt2"), stages=2, cuts=["transformer.h.1"]
    )
    pipeline = Pipeline(recipe)
    pipeline.forward(0)
    assert len(pipeline.stages[1]._flights[0, 0].leaves) == 1


def test_replicas_average_their_statistics():
    pipelines = [Pipeline(Recipe(zoo.awkward, micro_batch=MICRO_BATCH)) for _ in range(2)]
    for index, pipeline in enumerate(pipelines):
        pipeline.forward(index)
    first, second = (pipeline.stages[0] for pipeline in pipelines)
    name = "blocks.1.norm.running_mean"
    expected = (first._buffers.get()[name] + second._buffers.get()[name]) / 2
    first.state.average([first.state.save(), second.state.save()])
    torch.testing.assert_close(first._buffers.get()[name], expected)


class Aliasing(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        whole = self.first(x)
        part = whole[:, :2]
        other = self.second(x)
        part += 1
        return whole + other


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.calls = nn.Buffer(torch.zeros(()))

    def forward(self, x):
        return super().forward(x) * self.calls.add_(1).item()


def test_what_would_be_wrong_is_refused():
    with pytest.raises(weighpoint.Invalid, match=r"changes the buffer '0\.calls'"):
        Workload(Recipe(lambda: zoo.regression(nn.Sequential(*[Counting()] * 2), 4), stages=2))
    with pytest.raises(weighpoint.Invalid, match="is lazy"):
        Workload(Recipe(lambda: zoo.regression(nn.LazyLinear(4), 4)))
    with pytest.raises(weighpoint.Unsupported, match="share memory"):
        Pipeline(Recipe(lambda: zoo.regression(Aliasing(), 4), stages=2)).forward(0)
    overwritten = nn.Sequential(nn.Linear(4, 4), nn.Sigmoid(), nn.ReLU(inplace=True))
    with pytest.raises(RuntimeError, match="changed in place"):
        Pipeline(Recipe(lambda: zoo.regression(overwritten, 4))).train()


@pytest.mark.parametrize(
    ("stages", "cuts", "message"),
    [
        (2, ["nowhere"], "no module 'nowhere'"),
        (2, ["unused"], "does not call 'unused'"),
        (2, ["table"], "would have no layer"),
        (3, ["blocks.2", "blocks.1.linear"], "in the order"),
        (40, [], "has only 1. layers"),
    ],
)
def test_wrong_cuts_are_explained(stages, cuts, message):
    with pytest.raises(weighpoint.Invalid, match=message):
        Workload(Recipe(zoo.awkward, stages=stages, cuts=cuts))


def test_cuts_balance_the_costs():
    assert balance([1, 1, 1, 1, 4, 2, 2], 3) == [0, 4, 5]

    def widening():
        widths = [64, 64, 64, 64, 512, 64]
        return zoo.regression(nn.Sequential(*map(nn.Linear, widths, widths[1:])), 64)

    assert Workload(Recipe(widening, stages=2)).split.cuts() == ["4"]


def test_layers_are_measured():
    found = layers.measure(Recipe(zoo.chain, stages=2, micro_batch=5)).layers
    assert [(each.name, each.stage) for each in found] == [("0", 0), ("1", 0), ("2", 1), ("3", 1)]
    row = 5 * zoo.WIDTH * 4
    assert found[1].parameters == {"1.weight": [zoo.WIDTH, zoo.WIDTH], "1.bias": [zoo.WIDTH]}
    assert (found[1].activation_bytes, found[1].output_bytes) == (2 * row, 2 * row)  # with targets
    assert all(0 < each.forward_seconds + each.backward_seconds < 60 for each in found)


def test_an_epoch_has_every_example_once():
    task = zoo.Task(nn.Identity(), range(10), None)
    batches = Batches(task, 4, seed=0)
    first, second = (
        torch.cat([batches.training(epoch, i).content for i in range(batches.per_epoch)]).tolist()
        for epoch in (0, 1)
    )
    assert sorted(first) == sorted(second) == list(range(10)) and first != second
