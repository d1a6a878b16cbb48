"""Muon and AdamW in one loop commit and resume as one."""

from unittest import mock

import pytest
import torch

import weighpoint
import weighpoint.torch
from tests.services.client.torch.support import assert_same, backward, make_model, weights

STEPS = 6


def start(where, name="", **options):
    model = make_model()
    matrices, rest = ([p for p in model.parameters() if p.dim() == rank] for rank in (2, 1))
    place = {"service": where["service"], "resume": True, **options}
    muon = weighpoint.torch.Muon(matrices, 0.02, name=f"{where['name']}{name} muon", **place)
    adamw = weighpoint.torch.AdamW(rest, 0.02, name=f"{where['name']}{name} adamw", **place)
    decay = torch.optim.lr_scheduler.ExponentialLR(adamw, 0.5)
    return model, muon, adamw, decay, muon.track(rest=adamw, decay=decay)


def train(started, until, order=1):
    model, muon, adamw, decay, loop = started
    for step in range(loop.step, until):
        model.zero_grad()
        backward(model, step)
        for optimizer in (muon, adamw)[::order]:
            optimizer.step()
        decay.step()
    with muon.true_weights(), adamw.true_weights():
        return weights(model)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("delay", [0, 1])
def test_a_kill_between_their_commits_resumes_both_at_one_step(where, order, delay):
    expected = train(start(where, "!", delay=delay), STEPS, order)
    for last_step in (0, 3):
        started = start(where, commit_seconds=1e-9, delay=delay)
        train(started, last_step, order)
        muon = started[1]
        muon.commit_seconds = float("inf")
        train(started, last_step + 1, order)
        with mock.patch.object(muon, "_commit", side_effect=SystemExit), pytest.raises(SystemExit):
            muon.commit()
        muon.close(commit=False)

    _, muon, adamw, _, _ = resumed = start(where, delay=delay)
    assert muon.steps == adamw.steps == 2
    assert_same(train(resumed, STEPS, order), expected)
    muon.commit()
    assert len(adamw.component.describe().commits) == 1


def test_closing_either_commits_both(where):
    started = start(where)
    expected = train(started, 2)
    started[2].close()
    model, muon, adamw, _, _ = start(where)
    assert muon.steps == adamw.steps == 2
    assert_same(weights(model), expected)


def test_a_commit_between_their_steps_waits(where):
    model, muon, adamw, _, _ = start(where)
    backward(model, 0)
    muon.step()
    with pytest.warns(UserWarning, match="the other optimizer's step"):
        assert adamw.commit() is None
    with pytest.raises(weighpoint.Conflict, match="called already"):
        adamw.track()
