"""Gradients that leave during backward count only if the loop has left them alone, and weights that
arrive during compute only if they are still the next."""

import pytest
import torch

import weighpoint.torch
from tests.services.client.torch import late_stream
from tests.services.client.torch.support import assert_same, backward, make_model, weights
from weighpoint.torch import _cuda
from weighpoint.torch._arrival import Arrival
from weighpoint.torch._buckets import digest
from weighpoint.torch._early import EarlyBucket

STEPS = 7


@pytest.fixture(params=["prompt", "late", "cuda"])
def device(request, monkeypatch):
    if request.param != "cuda":
        late_stream.install(monkeypatch, request.param == "prompt")
        return "cpu"
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return "cuda"


@pytest.fixture
def verdicts(monkeypatch):
    """For each step, whether its gradients had left already."""
    found, end_step = [], EarlyBucket.end_step
    monkeypatch.setattr(EarlyBucket, "end_step", lambda it: found.append(end_step(it)) or found[-1])
    return found


@pytest.fixture
def arrivals(monkeypatch):
    """For each step that has memory for them, whether its weights had arrived already."""
    found, take = [], Arrival.take

    def noting(arrival):
        found.append((weights := take(arrival)) is not None)
        return weights

    monkeypatch.setattr(Arrival, "take", noting)
    return found


def accumulate(model, step):
    for extra in range([1, 1, 1, 0, 3, 2, 2][step]):
        backward(model, 100 + extra)


def replace(model, _step):
    model[0].weight.grad = model[0].weight.grad.flip(0)


def drop(model, step):
    if step % 2:
        model[2].bias.grad = None


def redo(model, step):
    model.zero_grad(set_to_none=False)
    backward(model, 50 + step)


def change_once(model, step):
    model[2].bias.grad.data[1] += step == 3


HABITS = {
    "accumulate": accumulate,
    "clip": lambda model, _: torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1),
    "unscale unseen": lambda model, _: [each.grad.data.mul_(0.5) for each in model.parameters()],
    "change once": change_once,
    "replace": replace,
    "drop": drop,
    "redo": redo,
}


def run(place, device, habit, **options):
    model = make_model(device)
    with weighpoint.torch.AdamW(model.parameters(), 0.01, **place, **options) as optimizer:
        for step in range(STEPS):
            optimizer.zero_grad(set_to_none=step % 3 > 0)
            optimizer._ready()  # with a delay, nothing leaves until the step before is done
            backward(model, step)
            habit(model, step)
            optimizer.step()
    return weights(model)


def run_both(where, device, monkeypatch, habit, **options):
    early = run(where, device, habit, **options)
    monkeypatch.setattr(_cuda, "side_stream", lambda _: None)
    assert_same(early, run({**where, "name": where["name"] + "'"}, device, habit, **options))


@pytest.mark.parametrize("delay", [0, 1])
def test_all_but_the_first_step_find_them_sent(where, device, monkeypatch, verdicts, delay):
    run_both(where, device, monkeypatch, backward, delay=delay)
    assert verdicts == [False] + [True] * (STEPS - 1)


@pytest.mark.parametrize("habit", HABITS)
def test_what_the_loop_does_afterwards_counts(where, device, monkeypatch, habit):
    run_both(where, device, monkeypatch, HABITS[habit])


def test_delayed_weights_arrive_ahead_once_the_loop_has_its_memory(
    where, device, monkeypatch, arrivals
):
    monkeypatch.setattr("weighpoint.torch._buckets.BUCKET_ELEMENTS", 70)  # which makes two
    run_both(where, device, monkeypatch, backward, delay=1)
    assert arrivals == [True] * 2 * (STEPS - 2)


def test_weights_that_have_arrived_give_way_to_a_change(where, device, monkeypatch, arrivals):
    def change(model, step):
        model[0].bias.data += step == 4

    run_both(where, device, monkeypatch, change, delay=1)
    assert arrivals == [True, True, False, True, True]


def test_none_arrive_ahead_on_a_full_gpu(where, device, monkeypatch, arrivals):
    for kind in (late_stream.LateStream, _cuda.SideStream):
        monkeypatch.setattr(kind, "free_bytes", lambda _: 500)
    run_both(where, device, monkeypatch, backward, delay=1)
    assert not arrivals


def test_the_checksum_sees_signs_that_cancel_in_any_cubic():
    thue_morse = torch.tensor([(-1.0) ** place.bit_count() for place in range(16)])
    assert not digest(thue_morse).equal(digest(-thue_morse))


def test_copies_in_vain_become_rare(where, device, monkeypatch):
    sent, send = [], EarlyBucket._send
    monkeypatch.setattr(EarlyBucket, "_send", lambda *given: sent.append(send(*given)))
    run(where, device, HABITS["clip"])
    assert len(sent) == 3


def test_nothing_leaves_while_the_service_may_read(where, device, verdicts, monkeypatch):
    model = make_model(device)
    optimizer = weighpoint.torch.SGD(model.parameters(), 0.1, delay=1, **where)
    monkeypatch.setattr(optimizer._ready().mirror, "release_gradients", lambda: None)
    for step in range(3):
        backward(model, step)
        optimizer.step()
    assert verdicts == [False] * 3


def test_a_closed_optimizer_leaves_no_hooks(where, device):
    model = make_model(device)
    optimizer = weighpoint.torch.SGD(model.parameters(), 0.1, **where)
    assert model[0].weight._post_accumulate_grad_hooks
    optimizer.close()
    assert not model[0].weight._post_accumulate_grad_hooks
