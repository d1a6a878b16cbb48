"""Seeded runs against torch.optim and transformers."""

import copy

import pytest
import torch

from tests.kernels.update.harness import DTYPES, Harness
from tests.kernels.update.references import (
    TYPES,
    assert_moved_alike,
    random_gradients,
    random_options,
    random_weights,
    reference,
    step_reference,
)


def assert_same_state(ours, name, state):
    """Under PyTorch's names, so that state can move between the two."""
    counters = ours.counters(name)
    known = ours.moments(name) | {"step": counters.steps}
    known["mu_product"] = known["RMS"] = counters.scalars[0]
    for key, expected in state.items():
        pair = (torch.as_tensor(value).float() for value in (known[key], expected))
        torch.testing.assert_close(*pair, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", TYPES)
def test_steps_with_absent_tensors(kind, seed):
    options, weights = random_options(kind, seed), random_weights(kind, seed)
    start = copy.deepcopy(weights)
    ours = Harness.starting_from(weights, {"type": kind, **options})
    theirs = reference(kind, list(weights.values()), **options)
    for step in range(2 if seed == 1 else 6):
        gradients = random_gradients(weights, DTYPES[seed % 3])
        del gradients[f"t{step % 3}"]
        ours.step(gradients, scale=0.5, in_place=step % 2 == 0)
        step_reference([theirs], weights, gradients, scale=0.5)
    assert_moved_alike(ours.weights(), weights, start, kind)
    for name, weight in weights.items():
        assert_same_state(ours, name, theirs.state[weight])


@pytest.mark.parametrize("given_rates", [False, True])
def test_groups_inherit_override_and_freeze(given_rates):
    weights = random_weights("adamw", 2)
    start = copy.deepcopy(weights)
    groups = [
        {"tensors": ["t3", "t4"], "type": "adamw", "betas": [0.5, 0.6]},
        {"tensors": ["t5"], "type": "sgd", "lr": 0.3},
        {"tensors": ["t6"], "frozen": True},
        {"tensors": ["t2"], "weight_decay": 0},
    ]
    shared = dict(lr=0.02, weight_decay=0.2)
    ours = Harness.starting_from(
        weights, {"type": "muon", "momentum": 0.7, **shared, "groups": groups}
    )
    theirs = [
        reference("adamw", [weights["t3"], weights["t4"]], betas=(0.5, 0.6), **shared),
        reference("sgd", [weights["t5"]], lr=0.3, momentum=0.7, weight_decay=0.2, nesterov=False),
        reference("muon", [weights["t2"]], lr=0.02, momentum=0.7, weight_decay=0),
        reference("muon", [weights["t0"], weights["t1"]], momentum=0.7, **shared),
    ]
    rates = [0.01, 0.1, 9.0, 0.03, 0.05] if given_rates else None
    for optimizer, index in zip(theirs, [0, 1, 3, 4], strict=True):
        if rates:
            optimizer.param_groups[0]["lr"] = rates[index]
    for _ in range(4):
        gradients = random_gradients(weights)
        ours.step(gradients, rates=rates, in_place=False)
        step_reference(theirs, weights, gradients)
    for name in weights:
        kind = "muon" if name < "t3" else "elementwise"
        assert_moved_alike(ours.weights(), weights, {name: start[name]}, kind)
    assert torch.equal(ours.predict(3)["t6"], start["t6"])
    assert not ours.moments("t6")


@pytest.mark.parametrize("scale", [1e-25, 1e-9, 1e25])
def test_extreme_gradient_scales(scale):
    weights = random_weights("adamw", 0)
    ours = Harness.starting_from(weights, {})
    gradients = {name: g / scale for name, g in random_gradients(weights).items()}
    ours.step(gradients, scale=scale)
    step_reference([reference("adamw", list(weights.values()))], weights, gradients, scale)
    torch.testing.assert_close(ours.weights(), weights)


def test_adafactors_relative_step_ignores_given_rates():
    weights = random_weights("adafactor", 0)
    ours, gradients = (
        Harness.starting_from(weights, {"type": "adafactor"}),
        random_gradients(weights),
    )
    ours.step(gradients, rates=[0.0])
    step_reference([reference("adafactor", list(weights.values()))], weights, gradients)
    torch.testing.assert_close(ours.weights(), weights)


@pytest.mark.parametrize("momentum", [0.0, 0.9])
def test_gap_aware_sgd_follows_the_formula(momentum):
    """The published vectors have neither a warm-up nor a case without momentum."""
    torch.manual_seed(0)
    w = torch.randn(50).double()
    optimizer = {"type": "sgd", "lr": 0.1, "momentum": momentum}
    schedule = {"type": "linear", "warmup_steps": 2, "total_steps": 6}
    ours = Harness.starting_from({"w": w}, optimizer, lr_schedule=schedule, gap_aware=True)
    m, r, stash, highest = 0 * w, 0 * w, w, 0.0
    for t, rate in enumerate([0, 0.05, 0.1, 0.075, 0.05]):
        g = torch.randn(50)
        ours.step({"w": g}, stash=stash.float())
        highest = max(highest, rate)
        r = 0.999 * r + 0.001 * (m if momentum else g) ** 2
        usual = highest * ((r / (1 - 0.999 ** (t + 1))).sqrt() + 1e-8)
        m = momentum * m + g / (1 + ((w - stash).abs() / usual).nan_to_num())
        stash, w = w, w - rate * m
    torch.testing.assert_close(ours.weights()["w"], w.float())
