"""A step never overwrites what others wrote to the parameters, and a refusal changes nothing."""

import sys
import types

import pytest
import torch
from torch import nn

import weighpoint
import weighpoint.torch
from tests.services.client.torch.support import (
    assert_agree,
    assert_same,
    backward,
    make_model,
    make_pair,
    train,
    weights,
)
from weighpoint.torch._buckets import digest
from weighpoint.torch._mirror import Mirror


def swap_two(model):
    model[0].bias.data[:2] = model[0].bias.data[:2].flip(0)


CHANGES = {
    "load": lambda model: model.load_state_dict(make_model(seed=5).state_dict()),
    "clamp through data": lambda model: model[0].weight.data.clamp_(-0.1, 0.1),
    "negate": lambda model: model[2].weight.data.neg_(),
    "swap": swap_two,
    "new storage": lambda model: setattr(model[2].bias, "data", model[2].bias.data * 2),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changes_count_as_in_pytorch(where, device, change, monkeypatch):
    monkeypatch.setattr("weighpoint.torch._buckets.BUCKET_ELEMENTS", 50)
    monkeypatch.setattr("weighpoint.torch._buckets._DIGEST_ELEMENTS", 16)
    pair = make_pair(where, device=device, lr=0.01)
    for model, optimizer in pair:
        for _ in range(2):
            CHANGES[change](model)
            train(model, optimizer, 2)
    assert_agree(pair)


@pytest.mark.parametrize("delay", [0, 1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_step_at_rate_0_leaves_loaded_weights(where, device, dtype, delay):
    model = make_model(device).to(dtype)
    optimizer = weighpoint.torch.AdamW(model.parameters(), 0.01, delay=delay, **where)
    train(model, optimizer, 3)
    CHANGES["load"](model)
    loaded = weights(model)
    optimizer.param_groups[0]["lr"] = 0
    train(model, optimizer, 1)
    with optimizer.true_weights():
        assert_same(weights(model), loaded)


def test_unchanged_elements_keep_their_masters(where, device):
    model = make_model(device).bfloat16()
    optimizer = weighpoint.torch.AdamW(model.parameters(), 1e-4, **where)
    train(model, optimizer, 2)
    generation, expected = optimizer.component.generation, optimizer.component.pull()["1"].copy()
    model[0].bias.data.clamp_(-9, 9)
    optimizer.commit()
    assert optimizer.component.generation == generation
    model[0].bias.data[0] = expected[0] = 3
    optimizer.commit()
    assert_same(optimizer.component.pull()["1"], expected)


def test_a_model_that_moves_after_the_optimizer_is_made(where, device):
    pair = make_pair(where, "SGD", lr=0.1)
    for model, optimizer in pair:
        train(model, optimizer, 2)
        model.half().float().to(device)
        train(model, optimizer, 2)
    assert_agree(pair, 1e-3)


def test_new_memory_is_followed_when_a_group_is_added_too(where, device):
    pair = make_pair(where, device=device, groups=lambda model: model[0].parameters(), lr=0.01)
    for model, optimizer in pair:
        train(model, optimizer, 1)
        model[0].bias.data = model[0].bias.data * 2
        model[0].weight.share_memory_()
        optimizer.add_param_group({"params": model[2].parameters()})
        train(model, optimizer, 2)
    assert_agree(pair)


def test_slices_gaps_and_absent_gradients_among_tensors_that_threads_copy(where):
    """They are longer than a thread's task, and each change is in a last element."""
    runs = []
    for kind, place in ((weighpoint.torch.SGD, where), (torch.optim.SGD, {})):
        torch.manual_seed(0)
        flat = torch.randn(4, 140_001)
        views = flat[0, 1:], flat[1, ::2], flat[1, 1::2], flat[2, :0], flat[2], flat[3]
        parameters = list(map(nn.Parameter, views))
        optimizer = kind(parameters, 0.5, **place)
        for step in range(3):
            for each in parameters:
                each.grad = torch.randn(each.shape)
            parameters[0].grad = torch.randn(()).expand(140_000)
            parameters[4].grad = None if step % 2 else parameters[4].grad
            optimizer.step()
            flat[1 + 2 * step % 4, -1] += 1
        runs.append(flat)
    assert_same(*runs)


def test_parameters_that_share_memory_are_refused(where):
    flat = torch.ones(6)
    for pair in ((flat[:4], flat[3:]), (flat.view(2, 3).t(), flat.view(2, 3).t())):
        with pytest.raises(weighpoint.Unsupported, match="'0' and '1' share memory"):
            weighpoint.torch.SGD(list(map(nn.Parameter, pair)), **where)


def test_a_step_that_is_not_finite_is_skipped_and_reported(where):
    pair = (model, ours), _ = make_pair(where)
    backward(model, 0)
    model[2].bias.grad[-1] = torch.nan
    with pytest.warns(RuntimeWarning, match="step 1 .* was skipped"):
        ours.step()
    assert ours.last_step.skipped
    for each in pair:
        train(*each, 2)
    assert_agree(pair)
    assert ours.last_step.skipped_steps == 1


def test_refused_calls_change_nothing(where):
    pair = (model, ours), _ = make_pair(where, lr=0.01)
    for each in pair:
        train(*each, 2)
    for key, value in [("lr", -1.0), ("betas", (0.9, 1.5)), ("capturable", True)]:
        good, ours.param_groups[0][key] = ours.param_groups[0][key], value
        with pytest.raises(weighpoint.Error, match=key):
            ours.step()
        ours.param_groups[0][key] = good
    model[0].bias.grad = model[0].bias.grad.to_sparse()
    with pytest.raises(weighpoint.Unsupported, match="sparse"):
        ours.step()
    with pytest.raises(weighpoint.Unsupported, match="float64"):
        ours.add_param_group({"params": nn.Parameter(torch.ones(1).double())})
    with pytest.raises(weighpoint.Invalid, match="eps"):
        ours.add_param_group({"params": nn.Parameter(torch.ones(1)), "eps": -1})
    state = ours.state_dict()
    wrong = {0: {**state["state"][0], "exp_avg": torch.ones(2)}}
    with pytest.raises(weighpoint.Invalid, match=r"exp_avg.*shape"):
        ours.load_state_dict(
            {"state": wrong, "param_groups": [{**state["param_groups"][0], "lr": 5}]}
        )
    with pytest.raises(weighpoint.Invalid, match="another optimizer"):
        ours.load_state_dict(torch.optim.SGD(model.parameters()).state_dict())
    for each in pair:
        train(*each, 2)
    assert_agree(pair)
    assert ours.steps == ours.component.version == 4


def marked(attribute):
    parameter = nn.Parameter(torch.ones(2))
    setattr(parameter, attribute, True)
    return [parameter]


@pytest.mark.parametrize(
    ("parameters", "options", "named"),
    [
        ([torch.ones(2, dtype=torch.float64)], {}, "float64"),
        ([torch.ones(2, dtype=torch.complex64)], {}, "complex64"),
        ([torch.ones(2)], {"differentiable": True}, "differentiable"),
        ([torch.ones(2)], {"delay": 2}, "delay"),
        ([torch.ones(2)], {"durability": "never"}, "durability"),
        (marked("_fsdp_flattened"), {}, "FSDP"),
        (marked("ds_id"), {}, "DeepSpeed"),
    ],
)
def test_refusals_name_the_cause(service, where, parameters, options, named):
    with pytest.raises(weighpoint.Error, match=named):
        weighpoint.torch.AdamW(parameters, **options, **where)
    assert where["name"] not in [each.name for each in service.list()]


def test_deepspeed_s_flat_partitions_are_refused(where, monkeypatch):
    (_, optimizer), _ = make_pair(where)
    monkeypatch.setitem(sys.modules, "deepspeed", types.ModuleType("deepspeed"))
    optimizer.param_groups[0]["params"] = [torch.ones(9, requires_grad=True)]
    with pytest.raises(weighpoint.Unsupported, match="DeepSpeed"):
        optimizer.step()


def test_state_stays_with_its_parameter_when_a_group_goes(where):
    def groups(model):
        model.append(nn.Linear(4, 4)).append(nn.Linear(4, 4))
        for seed, layer in enumerate(model[3:]):
            torch.manual_seed(seed)
            layer.reset_parameters()
        return [{"params": layer.parameters()} for layer in model[3:]]

    pair = make_pair(where, groups=groups, lr=0.01)
    for model, optimizer in pair:
        train(model, optimizer, 2)
        del optimizer.param_groups[0]
        train(model, optimizer, 2)
    assert_agree(pair)


def test_an_interrupted_step_leaves_weights_and_service_in_agreement(where, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    pair = (model, ours), theirs = make_pair(where, lr=0.01)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Mirror, "show", interrupt)
        train(model, ours, 1)
    train(model, ours, [1, 2])
    train(*theirs, 3)
    assert_agree(pair)
    assert ours.steps == 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_digest_notices_one_bit_signs_and_order(dtype):
    values = torch.randn(4096, generator=torch.Generator().manual_seed(0)).to(dtype)
    nudged = values.clone()
    nudged.view(torch.uint8)[-4] ^= 1
    variants = values, nudged, -values, values.flip(0), values.roll(1)
    assert len({int(digest(each)) for each in (values.clone(), *variants)}) == len(variants)
