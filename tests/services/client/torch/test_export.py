"""`weighpoint export` of a loop's component gives what the model's state_dict had."""

import subprocess
from itertools import chain

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import weighpoint.torch
from tests.services.client.torch.support import assert_same, make_model, train, weights


class Counting(nn.Module):
    """With buffers of other types and layouts, and one that is no part of a state_dict."""

    def __init__(self, elements):
        super().__init__()
        self.register_buffer("counts", torch.arange(elements) + 2**40)
        self.register_buffer("flags", torch.eye(3, dtype=torch.bool)[1:].T)
        self.register_buffer("wide", torch.tensor(0.1, dtype=torch.bfloat16).expand(2, 3))
        self.register_buffer("empty", torch.zeros(0, 2))
        self.register_buffer("cache", torch.ones(2), persistent=False)

    def forward(self, values):
        self.counts += 1
        return values


def normalized(elements=3):
    return make_model().insert(1, nn.BatchNorm1d(9)).append(Counting(elements))


@pytest.fixture
def export(where, tmp_path):
    def run(*names):
        path = tmp_path / "out.safetensors"
        words = ["export", *(names or [where["name"]]), path, "--service", where["service"]]
        done = subprocess.run(["weighpoint", *words], capture_output=True, text=True)
        tensors = {k: v.clone() for k, v in load_file(path).items()} if path.exists() else None
        path.unlink(missing_ok=True)
        return tensors, done.stderr

    return run


@pytest.mark.parametrize("elements", [3, 1_000_001])
def test_buffers_come_with_the_weights_of_their_commit(where, export, elements):
    model = normalized(elements)
    optimizer = weighpoint.torch.AdamW(model.named_parameters(), **where)
    train(model, optimizer, 2)
    optimizer.commit()
    committed = weights(model)
    train(model, optimizer, 1)
    tensors, message = export()
    assert_same(tensors, committed)
    assert "of version 2" in message and "stepped to version 3" in message

    optimizer.close()
    tensors, message = export()
    assert_same(tensors, weights(model))
    assert "stepped" not in message


def test_they_are_not_left_out_before_the_first_commit(where, export):
    model = normalized()
    first = weights(model)
    train(model, weighpoint.torch.AdamW(model.named_parameters(), **where), 1)
    assert_same(export()[0], first)


def test_a_model_without_any_gives_its_present_weights(where, export):
    model = make_model()
    train(model, weighpoint.torch.AdamW(model.named_parameters(), **where), 1)
    assert_same(export()[0], weights(model))


def test_they_are_named_as_the_parameters_are(where, export):
    first, second = normalized(), normalized()
    wrapper = nn.ModuleDict({"module": first, "outside": nn.BatchNorm1d(2)})
    named = chain(wrapper["module"].named_parameters("a"), second.named_parameters("b.c"))
    weighpoint.torch.SGD(named, **where).close()
    assert_same(export()[0], first.state_dict(prefix="a.") | second.state_dict(prefix="b.c."))


def test_numbered_parameters_leave_them_their_paths(where, export):
    model = normalized()
    weighpoint.torch.SGD(model.parameters(), **where).close()
    expected = {str(number): each.detach() for number, each in enumerate(model.parameters())}
    expected |= {name: each for name, each in model.named_buffers() if name != "4.cache"}
    assert_same(export()[0], expected)


def test_two_optimizers_of_one_model_are_merged(where, export):
    model = normalized()
    named, names = list(model.named_parameters()), [where["name"] + each for each in "ab"]
    one, other = (
        weighpoint.torch.SGD(named[start::2], **where | {"name": name})
        for start, name in enumerate(names)
    )
    train(model, one, 1, after=other.step)
    one.commit(keep=True)
    assert "export it by itself" in export(*names)[1]
    other.commit()
    both = weights(model)
    train(model, one, 1, after=other.step)
    one.commit()
    assert_same(export(*names)[0], both)


def test_a_tracked_average_has_its_own(where, export):
    model, average = normalized(), normalized()
    with weighpoint.torch.SGD(model.named_parameters(), **where) as optimizer:
        optimizer.track(ema=average)
        train(model, optimizer, 2, after=lambda: average(torch.randn(3, 6)))
    assert_same(export(where["name"] + ".tracked")[0], dict(average.state_dict(prefix="ema.")))
