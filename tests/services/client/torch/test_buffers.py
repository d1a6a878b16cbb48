"""A resume restores the buffers of a model that track() was not given."""

import gc
import warnings

import pytest
import torch
from torch import nn

import weighpoint
import weighpoint.torch
from tests.services.client.torch.support import assert_same, backward, make_model, train, weights

STEPS = 6


class Remembering(nn.Module):
    """One buffer is written through .data, one grows, and one is at first None."""

    def __init__(self, elements):
        super().__init__()
        self.register_buffer("queue", torch.zeros(elements))
        self.register_buffer("means", torch.zeros(0))
        self.register_buffer("first", None)

    def forward(self, values):
        mean = values.detach().mean().view(1)
        self.queue.data.copy_(torch.cat([mean, self.queue[:-1]]))
        self.means = torch.cat([self.means, mean])
        self.first = mean if self.first is None else self.first
        return values


def run(place, until, tracks=False, elements=3):
    """Only the head is trained, and the buffers are in other layers."""
    model = make_model().insert(1, nn.BatchNorm1d(9)).append(Remembering(elements))
    optimizer = weighpoint.torch.SGD(model[3].parameters(), 0.1, resume=True, **place)
    if tracks:
        backward(model, 99)
        optimizer.track()
    train(model, optimizer, range(optimizer.steps, until))
    return optimizer, weights(model)


ENDINGS = {
    "close": ({}, True),
    "timed": ({"commit_seconds": 1e-9}, False),
    "durable steps": ({"durability": "step"}, False),
}


@pytest.mark.parametrize("tracks", [False, True])
@pytest.mark.parametrize("ending", ENDINGS)
def test_they_end_as_in_an_undisturbed_run(where, ending, tracks):
    options, commits = ENDINGS[ending]
    _, expected = run({**where, "name": where["name"] + "!"}, STEPS, tracks)
    run(where | options, 3, tracks)[0].close(commit=commits)
    assert_same(run(where | options, STEPS, tracks)[1], expected)


def test_a_large_one_that_changes_may_exceed_the_limit_of_metadata(where):
    optimizer, expected = run(where, 2, elements=5_000_000)
    optimizer.close()
    assert_same(run(where, 2, elements=5_000_000)[1], expected)


def test_a_random_constant_comes_back_if_it_is_small_and_is_checked_if_not(where):
    def start(small_seed, large_seed):
        model = make_model()
        for name, seed, size in (("small", small_seed, 9), ("large", large_seed, 70_000)):
            model.register_buffer(name, torch.rand(size, generator=torch.manual_seed(seed)))
        weighpoint.torch.SGD(model.parameters(), resume=True, **where).close()
        return weights(model)

    assert_same(start(1, 1), start(2, 1))
    with pytest.raises(weighpoint.Invalid, match="'large' never changed"):
        start(1, 2)


def test_wrappers_and_a_frozen_collector_change_nothing(where):
    model = make_model().append(nn.BatchNorm1d(4))
    with weighpoint.torch.Durable(torch.optim.SGD(model.parameters()), **where) as optimizer:
        train(model, optimizer, 2)
    again = make_model(seed=1).append(nn.BatchNorm1d(4))
    wrapper = nn.ModuleDict({"module": again})
    gc.collect()
    gc.freeze()
    weighpoint.torch.Durable(torch.optim.SGD(wrapper.parameters()), resume=True, **where)
    assert_same(weights(again), weights(model))


@pytest.mark.filterwarnings("ignore:.*(jit|Lazy)")
@pytest.mark.parametrize("kind", ["lazy", "scripted"])
def test_unusual_modules_get_theirs_back(where, kind):
    def start():
        model = make_model().append(
            nn.LazyBatchNorm1d(affine=False) if kind == "lazy" else nn.BatchNorm1d(4)
        )
        model = torch.jit.script(model) if kind == "scripted" else model
        optimizer = weighpoint.torch.SGD(model.parameters(), resume=True, **where)
        optimizer.track(model=model)
        return model, optimizer

    model, optimizer = start()
    train(model, optimizer, 2)
    optimizer.close()
    assert_same(weights(start()[0]), weights(model))


def test_those_that_the_model_lacks_are_kept_and_named(where):
    def start(has_norm):
        model = make_model().append(nn.BatchNorm1d(4, affine=False) if has_norm else nn.Tanh())
        model = model if has_norm else model[:3]
        return model, weighpoint.torch.SGD(model.parameters(), resume=True, **where)

    model, optimizer = start(True)
    train(model, optimizer, 2)
    optimizer.close()
    start(False)[1].close()
    assert_same(weights(start(True)[0]), weights(model))
    with pytest.warns(match=r"lacks, such as '3\.num_batches_tracked'"):
        train(*start(False), 1)


@pytest.mark.parametrize("is_tracked", [False, True])
def test_statistics_outside_the_model_are_warned_of_unless_tracked(where, is_tracked):
    backbone, head = nn.BatchNorm1d(6, affine=False), make_model()
    optimizer = weighpoint.torch.SGD(head.parameters(), **where)
    optimizer.track(backbone=backbone if is_tracked else None)
    head(backbone(torch.randn(3, 6))).sum().backward()
    optimizer.step()
    with warnings.catch_warnings(record=True, action="always") as caught:
        optimizer.commit()
    assert any("BatchNorm1d outside" in str(each.message) for each in caught) != is_tracked
