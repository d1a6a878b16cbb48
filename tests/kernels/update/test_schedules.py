"""Rate schedules against those of transformers and PyTorch."""

import pytest
import torch

from tests.kernels.update.harness import Harness

WARM = {"num_warmup_steps": 5}
ENDING = {**WARM, "num_training_steps": 40}

# Our keys besides warmup_steps and total_steps; transformers' function and its arguments.
CASES = [
    ({"type": "constant"}, "constant_schedule_with_warmup", WARM),
    ({"type": "linear"}, "linear_schedule_with_warmup", ENDING),
    (
        {"type": "linear", "floor": 0.25},
        "polynomial_decay_schedule_with_warmup",
        {**ENDING, "lr_end": 0.125},
    ),
    ({"type": "cosine"}, "cosine_schedule_with_warmup", ENDING),
    (
        {"type": "cosine", "floor": 0.1},
        "cosine_with_min_lr_schedule_with_warmup",
        {**ENDING, "min_lr_rate": 0.1},
    ),
    ({"type": "inverse_sqrt"}, "inverse_sqrt_schedule", WARM),
    ({"type": "inverse_sqrt", "timescale": 9}, "inverse_sqrt_schedule", {**WARM, "timescale": 9}),
    ({"type": "inverse_sqrt", "warmup_steps": 0}, "inverse_sqrt_schedule", {"num_warmup_steps": 0}),
    ({"type": "wsd"}, "wsd_schedule", {**ENDING, "num_decay_steps": 4}),
    *(
        (
            {"type": "wsd", "decay_steps": 12, "decay_type": shape},
            "wsd_schedule",
            {**ENDING, "num_decay_steps": 12, "decay_type": shape},
        )
        for shape in ("linear", "cosine", "1-sqrt")
    ),
]


def rates(schedule, versions):
    ours = Harness({"w": [1]}, {"lr": 0.5}, lr_schedule=schedule)
    return [ours.rate(version) for version in versions]


def assert_follows(schedule, make_scheduler):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.5)
    scheduler = make_scheduler(optimizer)
    for rate in rates(schedule, range(41)):
        assert rate == pytest.approx(scheduler.get_last_lr()[0], abs=1e-12), scheduler.last_epoch
        optimizer.step()
        scheduler.step()


@pytest.mark.parametrize(("keys", "function", "arguments"), CASES)
def test_schedule_equals_transformers(keys, function, arguments):
    from transformers import optimization

    assert_follows(
        {"warmup_steps": 5, "total_steps": 40, **keys},
        lambda optimizer: getattr(optimization, f"get_{function}")(optimizer, **arguments),
    )


@pytest.mark.parametrize("options", [{}, {"gamma": 0.5}])
def test_multistep_equals_pytorch(options):
    options = {"milestones": [20, 3, 9, 9], **options}
    assert_follows(
        {"type": "multistep", **options},
        lambda optimizer: torch.optim.lr_scheduler.MultiStepLR(optimizer, **options),
    )


@pytest.mark.parametrize(
    ("schedule", "name", "argument"),
    [
        ({"type": "multistep", "milestones": [2, 5]}, "MultiStepLR", [2, 5]),
        ({"type": "cosine", "total_steps": 24}, "CosineAnnealingLR", 8),
    ],
)
def test_periods_equal_a_scheduler_that_steps_each_epoch(schedule, name, argument):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.5)
    scheduler = getattr(torch.optim.lr_scheduler, name)(optimizer, argument)
    for epoch in range(8):
        found = rates({**schedule, "every": 3}, range(3 * epoch, 3 * epoch + 3))
        assert found == pytest.approx(scheduler.get_last_lr() * 3)
        optimizer.step()
        scheduler.step()


@pytest.mark.parametrize("kind", ["linear", "cosine", "wsd"])
def test_rate_stays_at_the_floor_after_the_end(kind):
    assert rates({"type": kind, "total_steps": 20, "floor": 0.5}, [20, 30, 2**63]) == [0.25] * 3


def test_warm_up_may_outlast_the_run():
    schedule = {"type": "cosine", "warmup_steps": 4, "total_steps": 2}
    assert rates(schedule, range(5)) == [0, 0.125, 0.25, 0.375, 0]
