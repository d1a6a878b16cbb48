"""staleness.json holds predictions and gap-aware steps as FTPipe computes them in float64.

They come from the code of "Fine-tuning giant neural networks on commodity hardware with automatic
pipeline model parallelism" (Eliad et al.), at its commit 986014d.
"""

import json
from pathlib import Path

import pytest
import torch

from tests.kernels.update.harness import Harness

VECTORS = json.loads(Path(__file__).with_name("staleness.json").read_text())


def cases(kind):
    return pytest.mark.parametrize("case", VECTORS[kind], ids=lambda case: case["name"])


def tensors(lists):
    return {name: torch.tensor(lists[name]).view(size) for name, size in VECTORS["shapes"].items()}


def assert_matches(actual, lists):
    torch.testing.assert_close(actual, tensors(lists), rtol=0, atol=1e-6)


@cases("prediction")
def test_prediction(case):
    ours = Harness.starting_from(
        tensors(case["weights"]), case["optimizer"], lr_schedule=case.get("lr_schedule")
    )
    for gradient in case["gradients"]:
        ours.step(tensors(gradient))
    pending = tensors(case["pending"]) if "pending" in case else None
    for ahead, expected in case["predicted"].items():
        assert_matches(ours.predict(int(ahead), pending=pending), expected)
    assert_matches(ours.weights(), case["true_weights"])


@cases("gap_aware")
def test_gap_aware(case):
    ours = Harness.starting_from(tensors(case["weights"]), case["optimizer"], gap_aware=True)
    versions = []
    for step, gradient in enumerate(case["gradients"]):
        versions.append(ours.flat_weights().clone())
        stash = versions[max(0, step - case["delay"])]
        distances = ours.split(versions[-1] - stash).values()
        gap = ours.step(tensors(gradient), stash=stash)
        assert gap == pytest.approx(sum(float(distance.norm()) for distance in distances))
    assert_matches(ours.weights(), case["true_weights"])
