"""Whatever works with PyTorch's own optimizers gives the same result with ours."""

import copy

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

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

CASES = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.01, "momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adam", {"lr": 0.01, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {"lr": 0.01, "betas": (0.8, 0.9), "fused": True}),
    ("NAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("Adafactor", {}),
    ("Adafactor", {"lr": 0.01, "relative_step": False, "beta1": 0.9, "weight_decay": 0.1}),
    ("Muon", {"lr": 0.01, "adjust_lr_fn": "match_rms_adamw"}),
]


@pytest.mark.parametrize(("kind", "options"), CASES)
def test_steps_and_state_dicts_in_both_directions(where, device, kind, options):
    tolerance = 2e-3 if kind == "Muon" else 5e-6  # Muon iterates in bf16
    pair = (_, ours), (_, theirs) = make_pair(where, kind, device, **options)
    assert ours.state_dict() == theirs.state_dict()
    for each in pair:
        train(*each, 5)
    assert_agree(pair, tolerance)
    given, expected = ours.state_dict(), copy.deepcopy(theirs.state_dict())
    assert given["param_groups"] == expected["param_groups"]
    torch.testing.assert_close(
        given["state"], expected["state"], atol=tolerance, rtol=1e-4, check_device=False
    )
    start = weights(pair[1][0])
    for (model, optimizer), state in zip(pair, (expected, given), strict=True):
        train(model, optimizer, 2)
        model.load_state_dict(start)
        optimizer.load_state_dict(state)
        train(model, optimizer, 3)
    assert_agree(pair, tolerance)


@pytest.mark.parametrize("kind", ["SGD", "AdamW"])
@pytest.mark.parametrize(
    "schedule",
    [
        lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=12),
        lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 8),
    ],
)
def test_schedulers(where, kind, schedule):
    pair = make_pair(where, kind, lr=0.02)
    for model, optimizer in pair:
        train(model, optimizer, 10, schedule(optimizer).step)
    assert_agree(pair)


def test_tensor_rate_changed_in_place(where):
    rate = torch.tensor(0.0)
    pair = make_pair(where, lr=rate)
    for each in pair:
        rate.fill_(0.05)
        train(*each, 4, lambda: rate.mul_(0.5))
    assert_agree(pair)


def test_adafactor_schedule_reports_the_rate(where):
    from transformers.optimization import AdafactorSchedule

    rates = []
    for model, optimizer in make_pair(where, "Adafactor"):
        scheduler = AdafactorSchedule(optimizer)
        train(model, optimizer, 3, scheduler.step)
        rates.append(float(scheduler.get_last_lr()[0]))
    assert rates[0] == pytest.approx(rates[1]) and rates[0] > 0


def test_named_groups_and_one_that_is_added(where, device):
    def groups(model):
        return [
            {"params": model[0].named_parameters(), "lr": 0.03, "note": object()},
            {"params": [("x", nn.Parameter(torch.ones(0)))]},
        ]

    pair = make_pair(where, device=device, groups=groups, lr=0.01)
    for model, optimizer in pair:
        train(model, optimizer, 3)
        model.zero_grad()
        optimizer.add_param_group({"params": model[2].named_parameters(), "amsgrad": True})
        train(model, optimizer, 3)
    assert_agree(pair)
    assert list(pair[0][1].component.shapes) == ["weight", "bias", "x", "weight#3", "bias#4"]


def test_frozen_parameters_have_no_state_until_they_thaw(where, device):
    def groups(model):
        model[0].requires_grad_(False)
        return model.parameters()

    pair = (model, ours), _ = make_pair(where, device=device, groups=groups, lr=0.01)
    frozen = weights(model[0])
    for each in pair:
        train(*each, 3)
    assert_same(weights(model[0]), frozen)
    assert not ours.component.get_state(describe_only=True).moments["0"]
    for model, optimizer in pair:
        model[0].weight.mul_(2)
        model[0].requires_grad_(True)
        model[2].bias.requires_grad_(False)
        train(model, optimizer, 3)
    assert_agree(pair)


def test_accumulation_clipping_closures_and_absent_gradients(where, device):
    pair = make_pair(where, device=device, lr=0.01)
    for model, optimizer in pair:
        optimizer.step()
        for count in (1, 4, 3):
            for seed in range(count):
                backward(model, seed)
            if count == 4:
                model[0].bias.grad = None
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
        with torch.no_grad():
            assert optimizer.step(lambda model=model: backward(model, 9)) > 0
    assert_agree(pair)


def test_clip_norm(where):
    model, reference = make_model(), make_model()
    ours = weighpoint.torch.SGD(model.parameters(), 0.1, clip_norm=0.2, **where)
    theirs = torch.optim.SGD(reference.parameters(), 0.1)
    norms = []
    theirs.register_step_pre_hook(
        lambda *_: norms.append(nn.utils.clip_grad_norm_(reference.parameters(), 0.2))
    )
    pair = (model, ours), (reference, theirs)
    for each in pair:
        train(*each, 3)
    assert_agree(pair)
    assert ours.last_step.grad_norm == pytest.approx(float(norms[-1]))


@pytest.mark.parametrize("fused", [None, True])
def test_grad_scaler(where, device, fused):
    pair = make_pair(where, device=device, lr=0.01, fused=fused)
    for model, optimizer in pair:
        scaler = torch.amp.GradScaler(device)
        for seed in range(5):
            optimizer.zero_grad()
            backward(model, seed, scaler.scale)
            if seed == 2:
                model[0].bias.grad[0] = torch.inf
            scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() == 2**15
    assert_agree(pair)


def test_hooks_run_once_each(where):
    calls = [], []
    for (model, optimizer), seen in zip(make_pair(where), calls, strict=True):
        for event in ("step", "state_dict", "load_state_dict"):
            for side in ("pre", "post"):
                register = getattr(optimizer, f"register_{event}_{side}_hook")
                register(lambda own, *_, e=event + side, s=seen: s.append((e, len(own.state))))
        train(model, optimizer, 1)
        optimizer.load_state_dict(optimizer.state_dict())
    assert calls[0] == calls[1]


def test_state_can_be_changed_and_cleared(where):
    pair = make_pair(where, lr=0.01)
    for model, optimizer in pair:
        train(model, optimizer, 2)
        optimizer.state[model[0].weight]["exp_avg"].zero_()
        train(model, optimizer, 2)
        optimizer.state.clear()
        train(model, optimizer, 2)
    assert_agree(pair)


def odd_parameters(device, dtypes):
    torch.manual_seed(0)
    values = [
        torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        torch.randn(7, 3).t(),
        torch.randn(()),
        torch.randn(300, 300),
    ]
    places = [device, device, "cpu", device]
    return [
        nn.Parameter(value.to(place, dtypes[index % len(dtypes)]))
        for index, (value, place) in enumerate(zip(values, places, strict=True))
    ]


@pytest.mark.parametrize(
    "dtypes",
    [[torch.float32], [torch.bfloat16], [torch.float16], [torch.bfloat16, torch.float32]],
    ids=str,
)
def test_layouts_types_and_devices_over_fp32_masters(where, device, dtypes):
    parameters = odd_parameters(device, dtypes)
    strides = [each.stride() for each in parameters]
    masters = [each.detach().float().clone() for each in parameters]
    ours = weighpoint.torch.AdamW(parameters, 1e-4, **where)  # too little to move bf16 at once
    theirs = torch.optim.AdamW(masters, 1e-4)
    for _ in range(20):
        for parameter, master in zip(parameters, masters, strict=True):
            parameter.grad = torch.rand_like(parameter)
            master.grad = parameter.grad.float()
        ours.step()
        theirs.step()
    stored = [torch.from_numpy(each) for each in ours.component.pull().values()]
    torch.testing.assert_close(stored, masters, atol=1e-5, rtol=0, check_device=False)
    assert_same(
        [p.data for p in parameters], [s.to(p) for s, p in zip(stored, parameters, strict=True)]
    )
    assert [each.stride() for each in parameters] == strides
    state = copy.deepcopy(ours.state_dict())
    ours.load_state_dict(state)
    assert_same(ours.state_dict()["state"], state["state"])


def test_tied_parameters(where):
    def groups(model):
        model.append(nn.Linear(4, 4)).append(nn.Linear(4, 4))
        model[3].load_state_dict({"weight": torch.eye(4), "bias": torch.zeros(4)})
        model[4].weight, model[4].bias = model[3].weight, model[3].bias
        return model.named_parameters()

    pair = make_pair(where, groups=groups, lr=0.01)
    for each in pair:
        train(*each, 4)
    assert_agree(pair)


def test_autograd_notices_a_step(where):
    (model, optimizer), _ = make_pair(where)
    stale = model(torch.ones(1, 6)).sum()
    train(model, optimizer, 1)
    with pytest.raises(RuntimeError, match="inplace"):
        stale.backward()
