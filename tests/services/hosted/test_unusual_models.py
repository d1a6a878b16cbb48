"""Models that the first examples do not show whole, or that do more than compute a result."""

import itertools
import random
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import weighpoint
from tests.services.hosted import zoo
from tests.services.hosted.test_stages import MICRO_BATCH, Pipeline, cut_everywhere, unsplit
from weighpoint.torch.pipeline import Task, layers
from weighpoint.torch.pipeline._workload import Recipe, Workload

WIDTH = 4


def task_of(forward, layer=lambda: zoo.Dense(WIDTH), prepare=lambda model: None):
    """`forward` gets the model, its input, and the number of the batch's first example."""

    def loss(model, batch):
        return forward(model, batch[0], int(batch[1][0])).square().mean()

    def task():
        model = nn.Module()
        model.parts = nn.ModuleList(layer() for _ in range(4))
        prepare(model)
        examples = list(zip(torch.randn(12, WIDTH), itertools.count()))
        return Task(model, examples, loss, validation=examples[1:], shuffle=False)

    return task


def in_turn(model, x, _=None):
    for part in model.parts:
        x = part(x)
    return x


def assert_equals_the_whole(recipe):
    torch.testing.assert_close(Pipeline(recipe).train(), unsplit(recipe)[0])


def split(task, stages=2, **more):
    return Recipe(task, stages=stages, micro_batch=MICRO_BATCH, **more)


def other_branch(model, x, number):
    first, second, usual, rare = model.parts
    return (rare if number > 1 else usual)(second(first(x)))


def experts(model, x, number):
    chosen = {0: [0, 2], 1: [1]}.get(number, range(4))
    return sum(model.parts[index](x) for index in chosen)


def reentrant(model, x, _):
    x = model.parts[0](x)
    for part in model.parts[1:]:
        x = checkpoint(part, x, use_reentrant=True)
    return x


def offloading(model, x, _):
    with torch.autograd.graph.save_on_cpu():
        return in_turn(model, x)


def with_a_teacher(model, x, _):
    with torch.no_grad():
        target = in_turn(model, x + 1)
    return in_turn(model, x) - target


def partly_frozen(model, x, _):
    x = in_turn(model, x)
    trainable = [each for each in model.parameters() if each.requires_grad]
    model.parts.requires_grad_(False).eval()
    x = in_turn(model, x)
    model.parts.train()
    for parameter in trainable:
        parameter.requires_grad = True
    return x


def noisy(model, x, number):
    torch.manual_seed(number)
    own = torch.Generator().manual_seed(number + 1)
    for part in model.parts:
        x = part(x) + torch.randn_like(x) * torch.randn(x.shape, generator=own)
    return x


def dropping():
    return nn.TransformerEncoderLayer(WIDTH, 1, WIDTH, dropout=0.3)


@dataclass
class Tally:
    layers: int = 0


class Tallying(zoo.Dense):
    def __init__(self):
        super().__init__(WIDTH)

    def forward(self, x, tally):
        tally.layers += 1
        return super().forward(x) * tally.layers


def tallied(model, x, _):
    tally = Tally()
    for part in model.parts:
        x = model.plain(part(x, tally))
    return x


class Noting(zoo.Dense):
    """Does `note` to itself with each result, and scales the result by what that gives."""

    def __init__(self, note):
        super().__init__(WIDTH)
        self.note, self.value, self.notes = note, 0, []

    def forward(self, x):
        x = super().forward(x)
        return x * (self.note(self, x) or 1)


def noting(note, forward=in_turn):
    return task_of(forward, prepare=lambda model: setattr(model.parts, "0", Noting(note)))


def store(name, value_of):
    return lambda layer, x: setattr(layer, name, value_of(layer, x))


def reading_notes(model, x, _):
    first = model.parts[0]
    first.notes.clear()
    return in_turn(model, x) * (first.value + sum(first.notes))


def cache_by_rows(layer, x):
    if layer.value != len(x):
        layer.value, layer.table = len(x), torch.arange(len(x))[:, None] + 1.0
    return layer.table.sum().item()


def forking(model, x, _):
    x = model.parts[0](x) + torch.randn_like(x)
    with torch.random.fork_rng(devices=[]):
        x = model.parts[2](model.parts[1](x) + torch.randn_like(x))
    return model.parts[3](x + torch.randn_like(x))


def counted(model, x, _):
    model.calls += 1
    return in_turn(model, x)


def add(name, make):
    return lambda model: setattr(model, name, make())


MODELS = {
    "a branch that only later batches take": task_of(other_branch),
    "experts": task_of(experts),
    "layers under no_grad": task_of(with_a_teacher),
    "parts that are frozen for a while": task_of(partly_frozen, dropping),
    "seeds and generators": task_of(noisy),
    "its own hooks for saved tensors": task_of(offloading),
    "reentrant checkpoints": task_of(reentrant),
    "an argument that layers change": task_of(tallied, Tallying, add("plain", nn.Tanh)),
    "a number that a layer stores": noting(
        store("value", lambda _, x: x.sum().item()), reading_notes
    ),
    "a list that a layer fills": noting(
        lambda layer, x: layer.notes.append(x.sum().item()), reading_notes
    ),
    "a cache": noting(cache_by_rows),
    "a forked generator": task_of(forking),
    "buffers that a hook changes": task_of(
        in_turn, lambda: nn.utils.spectral_norm(zoo.Dense(WIDTH))
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_any_cut_equals_the_whole(name):
    recipe = cut_everywhere(MODELS[name])
    assert recipe.stages >= 3
    assert_equals_the_whole(recipe)


def test_cuts_spare_the_end_of_a_loop_that_may_run_longer():
    def loop(model, x, number):
        for _ in range(3 + number // 2):
            x = model.parts[1](model.parts[0](x))
        return model.parts[2](x)

    assert_equals_the_whole(split(task_of(loop), stages=6))


def remembering(model, x, _):
    x = model.parts[2](model.parts[1](model.parts[0](x) + model.memory))
    model.memory = x.detach().mean(0)
    return model.parts[3](x)


REMEMBERING = task_of(remembering, prepare=add("memory", lambda: nn.Buffer(torch.zeros(WIDTH))))


def test_a_buffer_that_is_assigned_stays_with_its_readers():
    assert_equals_the_whole(split(REMEMBERING))
    with pytest.raises(weighpoint.Invalid, match="changes the buffer 'memory'"):
        Workload(split(REMEMBERING, cuts=["parts.1"]))


def slope(model, x, _):
    x = model.parts[1](model.parts[0](x)) * 2
    y = x * model.parts[3](model.parts[2](x))
    return torch.autograd.grad(y.sum(), x, create_graph=True)[0]


def test_a_derivative_in_the_loss_must_lie_within_a_stage():
    assert_equals_the_whole(split(task_of(slope), cuts=["parts.1"]))
    with pytest.raises(weighpoint.Unsupported, match="across a cut"):
        Pipeline(split(task_of(slope), cuts=["parts.3"])).train()


@pytest.mark.parametrize(
    ("task", "offered"),
    [(REMEMBERING, ["parts.0", "parts.3"]), (task_of(slope), ["parts.0", "parts.1"])],
)
def test_a_plan_has_only_cuts_that_the_model_takes(task, offered):
    found = layers.measure(split(task, stages=1)).layers
    assert [each.name for each in found] == offered
    assert sum(len(each.parameters) for each in found) == 8
    assert_equals_the_whole(split(task, cuts=offered[1:]))
    with pytest.raises(weighpoint.Error, match=r"pipeline\.cuts"):
        layers.measure(split(task, cuts=["parts.2"]))


def before(action):
    return task_of(lambda model, x, _: (action(model.parts[1]), in_turn(model, x))[1])


def hooking_late(model, x, _):
    early = model.parts[0](x)
    late = in_turn(model, early)
    if early.requires_grad:
        early.register_hook(torch.neg)
    return late


def hooked(model):
    model.parts[1].register_full_backward_hook(lambda *_: None)


def loader():
    task = zoo.chain()
    return Task(task.model, DataLoader(task.train), task.loss)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (before(lambda part: part.bias.data.clamp_(-9, 9)), "its parameter 'parts.1.bias'"),
        (before(lambda part: setattr(part.bias, "data", -part.bias)), "parameter 'parts.1.bias'"),
        (
            task_of(
                lambda model, x, _: in_turn(model, model.table(x.argmax(1))),
                prepare=add("table", lambda: nn.Embedding(WIDTH, WIDTH, max_norm=1)),
            ),
            "its parameter 'table.weight'",
        ),
        (task_of(remembering, prepare=add("memory", lambda: torch.zeros(WIDTH))), "'memory' from"),
        (task_of(counted, prepare=add("calls", int)), "carries 'calls' from"),
        (noting(store("value", lambda layer, _: layer.value + 1)), "carries 'parts.0.value'"),
        (noting(store("value", lambda layer, x: layer.value or x.std().item())), "'parts.0.value'"),
        (noting(lambda layer, _: layer.notes.append(1)), "carries 'parts.0.notes'"),
        (noting(lambda *_, own=random.Random(0): own.random()), "another loss"),  # noqa: B008
        (task_of(lambda model, x, _: in_turn(model, x).detach()), "has no gradient"),
        (task_of(lambda model, x, _: in_turn(model, x).sum().backward()), "not call backward"),
        (task_of(in_turn, prepare=hooked), "full backward hook"),
        (task_of(hooking_late), "across a cut"),
        (loader, "not a DataLoader"),
    ],
)
def test_what_cannot_be_right_is_refused(task, message):
    with pytest.raises(weighpoint.Error, match=message):
        Pipeline(split(task)).train()
