"""What steps and predictions compute, through the whole service."""

import dataclasses
import math

import numpy as np
import pytest
import torch

import weighpoint
from tests.kernels.update import references
from tests.kernels.update.test_staleness import cases, tensors
from tests.services.samples import (
    ADAMW,
    ELEMENTS,
    SGD,
    assert_equal,
    assert_same_state,
    counter,
    filled,
    level,
    noise,
    refused,
)


def as_torch(view):
    return {name: torch.tensor(each) for name, each in view.items()}


def assert_close(view, expected):
    torch.testing.assert_close(as_torch(view), expected, rtol=0, atol=1e-6)


@cases("prediction")
def test_prediction(service, case):
    part = service.create(
        "part", tensors(case["weights"]), case["optimizer"], case.get("lr_schedule")
    )
    for gradient in case["gradients"]:
        part.step(tensors(gradient))
    if "pending" in case:
        part.push(tensors(case["pending"]))
    for ahead, expected in case["predicted"].items():
        assert_close(part.pull(ahead=int(ahead), predict="msnag"), tensors(expected))
    assert_close(part.pull(), tensors(case["true_weights"]))


@cases("gap_aware")
def test_gap_aware(service, case):
    part = service.create("part", tensors(case["weights"]), case["optimizer"], gap_aware=True)
    views = []
    for step, gradient in enumerate(case["gradients"]):
        views.append(part.pull(stash=True))
        used = views[max(0, step - case["delay"])]
        result = part.step(tensors(gradient), stash=used.stash, keep_stash=True)
        gap = sum(np.linalg.norm(views[-1][name] - used[name]) for name in used)
        assert result.gap == pytest.approx(gap, rel=1e-5)
    assert_close(part.pull(), tensors(case["true_weights"]))


@pytest.mark.parametrize("kind", references.TYPES)
def test_one_worker_equals_the_local_optimizer(service, kind):
    options = references.random_options(kind, 1)
    weights = references.random_weights(kind, 1)
    start = {name: each.clone() for name, each in weights.items()}
    local = references.reference(kind, list(weights.values()), **options)
    part = service.create("part", weights, {"type": kind, **options}, durability="commit")
    for step in range(4):
        gradients = references.random_gradients(weights)
        del gradients[f"t{step}"]  # absent is not zero
        references.step_reference([local], weights, gradients)
        part.step(gradients)
    references.assert_moved_alike(as_torch(part.pull()), weights, start, kind)
    assert [each.steps for each in part.get_state().counters.values()][:5] == [3, 3, 3, 3, 4]


def test_accumulating_one_four_and_three_micro_batches(service):
    weights = as_torch(noise(0))
    local = torch.optim.AdamW(weights.values(), lr=ADAMW["lr"])
    part = service.create("part", weights, ADAMW, clip_norm=70)
    for count in 1, 4, 3:
        batches = [as_torch(noise([count, i])) for i in range(count)]
        for batch in batches:
            part.push(batch)
        for name, weight in weights.items():
            weight.grad = sum(batch[name] for batch in batches) / count
        norm = torch.nn.utils.clip_grad_norm_(weights.values(), 70)
        local.step()
        assert part.step(divisor=count).grad_norm == pytest.approx(float(norm), rel=1e-5)
    assert_close(part.pull(), weights)


def test_clipping_by_the_norm_of_several_components(service):
    parts = [service.create(name, filled(0), SGD, clip_norm=1) for name in "ab"]
    for part, value in zip(parts, [3, 4], strict=True):
        part.push(filled(value))
    total = sum(part.measure() for part in parts)
    assert total == 25 * ELEMENTS
    levels = [level(part.step(total_squared_norm=total, pull=True).weights) for part in parts]
    assert levels == pytest.approx([-0.6 / ELEMENTS**0.5, -0.8 / ELEMENTS**0.5])
    assert parts[0].step(filled(1), total_squared_norm=math.inf).skipped


@pytest.mark.parametrize("value", [math.inf, math.nan])
def test_a_bad_last_element_skips_the_step_also_after_a_restart(server, service, value):
    shapes = {"w": (3, 500_001)}
    part = service.create("part", noise(0, shapes), ADAMW)
    part.step(noise(1, shapes))
    before = part.get_state()
    bad = noise(2, shapes)
    bad["w"][-1, -1] = value
    result = part.step(bad)
    assert (result.version, result.skipped, result.skipped_steps) == (2, True, 1)
    server.crash()
    counters = {"w": dataclasses.replace(before.counters["w"], stepped_last=False)}
    assert_same_state(part.get_state(), dataclasses.replace(before, version=2, counters=counters))
    assert part.describe().skipped_steps == 1
    assert not part.step(noise(3, shapes)).skipped


def test_groups_rates_new_options_and_frozen_tensors(service):
    start = {**filled(0), "frozen": np.array([math.nan, -0.0, 1e-42], np.float32)}
    groups = [{"tensors": ["b"], "lr": 2}, {"tensors": ["frozen"], "frozen": True}]
    optimizer = {**SGD, "groups": groups}
    part = service.create("part", start, optimizer, {"type": "constant", "warmup_steps": 2})
    gradients = {**filled(1), "frozen": np.ones(3)}

    def step(**options):
        weights = part.step(gradients, pull=True, **options).weights
        assert weights["frozen"].tobytes() == start["frozen"].tobytes()
        return weights["w"][0, 0], weights["b"][0]

    assert [step(), step(), step()] == [(0, 0), (-0.5, -1), (-1.5, -3)]
    assert step(rates=[4, 9, 0.5]) == (-2, -7)
    assert step(optimizer={**optimizer, "maximize": True}) == (-1, -5)
    assert step() == (0, -3)
    with refused(weighpoint.Conflict, "keeps other state"):
        step(optimizer=ADAMW)
    with refused(weighpoint.Invalid, "2 rates came for 3 groups"):
        step(rates=[1, 1])
    assert part.get_state().moments["frozen"] == {}


def test_linear_prediction_and_nag(service):
    part = counter(service)
    part.step(filled(2))
    assert level(part.pull(ahead=3, predict="linear")) == -8
    assert level(part.pull(predict="linear", nag=True)) == -4
    part.push(filled(5))
    assert level(part.pull(ahead=1)) == -7
    assert level(part.pull(ahead=1, ignore_pending=True)) == -2


@pytest.mark.parametrize("kind", ["adamw", "adafactor"])
def test_threads_transport_and_separate_pushes_change_no_bit(serve, kind):
    shapes = {"w": (700, 1001), "b": (300_007,)}

    def train(threads, shared_memory):
        address = serve("--threads", threads).address
        with weighpoint.connect(address, shared_memory=shared_memory) as service:
            part = service.create("part", noise(0, shapes), {"type": kind}, clip_norm=1)
            for seed in 1, 2, 3:
                pieces = list(noise(seed, shapes).items())
                for name, piece in pieces[: threads // 3]:
                    part.push({name: piece})
                part.step(dict(pieces[threads // 3 :]))
            return part.get_state(), part.pull(ahead=2)

    one, many = train(1, True), train(5, False)
    assert_same_state(one[0], many[0])
    assert_equal(one[1], many[1])


@pytest.mark.parametrize("kind", ["sgd", "adamw", "nadam", "adafactor"])
def test_neighbours_that_step_as_one_change_no_bit(service, kind):
    """A step that measures a gap takes each tensor by itself."""
    random = np.random.default_rng(0)
    sizes = [*random.integers(0, 90, 60), 70_001, 3, 65_536, 0, 5]
    weights = {f"t{i}": random.standard_normal(size, np.float32) for i, size in enumerate(sizes)}
    groups = [{"tensors": ["t7", "t8"], "lr": 0.5}, {"tensors": ["t20"], "frozen": True}]
    options = {"type": kind, "lr": 0.1, "groups": groups}
    options |= {"relative_step": False} if kind == "adafactor" else {}
    joined, apart = (service.create(name, weights, options, durability="commit") for name in "ab")
    for step in range(3):
        gradients = {name: np.cos(each + step) for name, each in weights.items()}
        del gradients[f"t{30 + step}"]
        pull = weighpoint.Pull(ahead=2)
        expected = apart.step(gradients, stash=apart.pull(stash=True).stash, pull=pull)
        assert_equal(joined.step(gradients, pull=pull).weights, expected.weights)
    assert_same_state(joined.get_state(), apart.get_state())
