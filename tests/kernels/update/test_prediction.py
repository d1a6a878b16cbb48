"""Both predictors, against their definitions worked out with the reference optimizers."""

import pytest
import torch

from tests.kernels.update.harness import Harness
from tests.kernels.update.references import (
    TYPES,
    assert_moved_alike,
    random_gradients,
    random_options,
    random_weights,
    reference,
    step_reference,
)

SCHEDULE = {"type": "linear", "total_steps": 10}
STEPS, AHEAD = 3, 4


def multiplier(version):
    return 1 - version / SCHEDULE["total_steps"]


def step_with_second_moment_frozen(optimizer, weights, gradients):
    """Sets each second moment to what the step will turn into the present one."""
    group = optimizer.param_groups[0]
    for name, weight in weights.items():
        if "betas" in group:
            g = -gradients[name] if group["maximize"] else gradients[name]
            g = g if group["decoupled_weight_decay"] else g + group["weight_decay"] * weight
            beta = group["betas"][1]
            optimizer.state[weight]["exp_avg_sq"].sub_((1 - beta) * g * g).div_(beta)
        weight.grad = gradients[name]
    optimizer.step()


@pytest.mark.parametrize("seed", range(2, 10))
@pytest.mark.parametrize("kind", [kind for kind in TYPES if kind != "adafactor"])
def test_msnag_runs_the_optimizer_ahead(kind, seed):
    options = {"lr": 0.02, **random_options(kind, seed)}
    weights = {name: weight.double() for name, weight in random_weights(kind, seed).items()}
    ours = Harness.starting_from(weights, {"type": kind, **options}, lr_schedule=SCHEDULE)
    theirs = reference(kind, list(weights.values()), **options)
    for version in range(STEPS + AHEAD):
        theirs.param_groups[0]["lr"] = options["lr"] * multiplier(version)
        gradients = random_gradients(weights)
        if version < STEPS:
            ours.step(gradients)
            step_reference([theirs], weights, gradients)
            continue
        if version == STEPS:
            start, pending = ours.weights(), gradients if seed % 2 else None
        share = float(version == STEPS and pending is not None)
        coming = {name: share * gradient.double() for name, gradient in gradients.items()}
        step_with_second_moment_frozen(theirs, weights, coming)
        expected = {name: weight.float() for name, weight in weights.items()}
        assert_moved_alike(
            ours.predict(version + 1 - STEPS, pending=pending), expected, start, kind
        )
    torch.testing.assert_close(ours.weights(), start, rtol=0, atol=0)


@pytest.mark.parametrize("steps", [1, 30, 300, 3000])
@pytest.mark.parametrize("ahead", [1, 2, 3, 8, 256])
def test_msnag_is_exact_for_gradients_near_eps(steps, ahead):
    """That is where it matters that every coming step has a bias correction of its own."""
    ours = Harness({"w": [200]}, {"type": "adam", "lr": 1.0, "betas": [0.99, 0.999]})
    ours.step({"w": torch.logspace(-12, -4, 200)})
    ours.counters("w").steps = steps
    ours.flat_weights().zero_()
    m, v = (moment.double() for moment in ours.moments("w").values())
    expected = sum(
        -m * 0.99**k / (1 - 0.99**t) / ((v / (1 - 0.999**t)).sqrt() + 1e-8)
        for k, t in enumerate(range(steps + 1, steps + 1 + ahead), 1)
    )
    torch.testing.assert_close(ours.predict(ahead)["w"].double(), expected, rtol=3e-6, atol=0)


@pytest.mark.parametrize("with_pending", [False, True])
@pytest.mark.parametrize("beta1", [None, 0.8])
def test_msnag_for_adafactor(beta1, with_pending):
    options = dict(beta1=beta1, weight_decay=0.5, clip_threshold=0.7)
    weights = random_weights("adafactor", 1)
    ours = Harness.starting_from(weights, {"type": "adafactor", **options})
    theirs = reference("adafactor", list(weights.values()), **options)
    for _ in range(STEPS):
        gradients = random_gradients(weights)
        ours.step(gradients)
        step_reference([theirs], weights, gradients)
    pending = random_gradients(weights)
    predicted = ours.predict(AHEAD, pending=pending if with_pending else None)
    for name, w in weights.items():
        state = theirs.state[w]
        if w.dim() < 2:
            u = pending[name] * state["exp_avg_sq"].rsqrt()
        else:
            u = pending[name] * theirs._approx_sq_grad(
                state["exp_avg_sq_row"], state["exp_avg_sq_col"]
            )
        u, m = with_pending * u / max(1, theirs._rms(u) / 0.7), state.get("exp_avg", 0)
        for _ in range(AHEAD):
            rate = 1e-2 * max(1e-3, theirs._rms(w))
            m = (beta1 or 0) * m + (1 - (beta1 or 0)) * rate * u
            w, u = w * (1 - 0.5 * rate) - m, 0
        torch.testing.assert_close(predicted[name], w)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", TYPES)
def test_linear_repeats_the_last_update(kind, seed):
    weights = random_weights(kind, seed)
    ours = Harness.starting_from(
        weights,
        {"type": kind, **random_options(kind, seed)},
        lr_schedule=SCHEDULE,
        gap_aware=kind in ("sgd", "adam", "adamw") and seed % 2 == 1,
    )
    stash = ours.flat_weights().clone()
    for _ in range(STEPS):
        before = ours.weights()
        ours.step(random_gradients(weights), stash=stash)
    repeats = sum(multiplier(STEPS + k) for k in range(AHEAD)) / multiplier(STEPS - 1)
    expected = {name: w - repeats * (before[name] - w) for name, w in ours.weights().items()}
    torch.testing.assert_close(ours.predict(AHEAD, "linear"), expected, rtol=0, atol=4e-6)


@pytest.mark.parametrize("predictor", ["msnag", "linear"])
def test_given_rates_move_with_the_schedule(predictor):
    weights = random_weights("adamw", 0)
    given, planned = (
        Harness.starting_from(weights, {"lr": lr}, lr_schedule=SCHEDULE) for lr in (5.0, 0.1)
    )
    for version in range(STEPS):
        gradients = random_gradients(weights)
        given.step(gradients, rates=[0.1 * multiplier(version)])
        planned.step(gradients)
    torch.testing.assert_close(given.predict(AHEAD, predictor), planned.predict(AHEAD, predictor))


@pytest.mark.parametrize("predictor", ["msnag", "linear"])
@pytest.mark.parametrize("kind", TYPES)
def test_idle_tensors_predict_themselves(kind, predictor):
    weights = random_weights(kind, 0)
    ours = Harness.starting_from(weights, {"type": kind, "weight_decay": 0.1})
    gradients = random_gradients(weights)
    torch.testing.assert_close(ours.predict(2, predictor, gradients), weights, rtol=0, atol=0)
    ours.step(gradients)
    ours.step({"t1": gradients["t1"]})
    true, predicted = ours.weights(), ours.predict(2, predictor)
    assert [name for name in true if not torch.equal(true[name], predicted[name])] == ["t1"]

    moments = ours.moments("t1")
    ours.step({}, in_place=False)
    torch.testing.assert_close(ours.predict(2, predictor), true, rtol=0, atol=0)
    torch.testing.assert_close(ours.moments("t1"), moments, rtol=0, atol=0)
    assert (ours.handle.contents.version, ours.counters("t1").steps) == (3, 2)
