"""A loop that is stopped anywhere and started again ends as an undisturbed one does."""

import itertools
import pickle
import signal
import subprocess
import zlib
from contextlib import ExitStack

import pytest
import torch
from torch import nn

import weighpoint
import weighpoint.torch
from tests.services.client.torch import plain_loop
from tests.services.client.torch.support import (
    HERE,
    assert_same,
    backward,
    make_model,
    run_script,
    train,
    weights,
)


def after_batches(count):
    left = iter(range(count - 1, -1, -1))
    return lambda loop: next(left) == 0


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_tracked_loop_equals_pytorch_s(where, device, wrapped):
    ours, theirs = (plain_loop.run(each, wrapped=wrapped, device=device) for each in (where, {}))
    torch.testing.assert_close(ours, theirs, atol=0 if wrapped else 1e-5, rtol=0)


VARIANTS = {
    "plain": ({}, lambda: {}),
    "delayed": ({"delay": 1}, lambda: {}),
    "msnag": ({"delay": 1, "predict": "msnag"}, lambda: {}),
    "durable steps": ({"durability": "step"}, lambda: {}),
    "wrapped": ({}, lambda: {"wrapped": True}),
    "generator": ({}, lambda: {"generator": torch.Generator().manual_seed(3)}),
    "workers": ({}, lambda: {"num_workers": 1}),
    "persistent": ({}, lambda: {"num_workers": 1, "persistent_workers": True}),
}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("clean", [False, True], ids=["crash", "exit"])
def test_stopping_mid_step_mid_epoch_and_between_epochs(where, device, variant, clean):
    options, loading = VARIANTS[variant]
    place = {**where, **options, "resume": True}
    expected = plain_loop.run({**place, "name": where["name"] + "!"}, device=device, **loading())
    for count in (3, 4, 4, 3):
        timed = {**place, "commit_seconds": None if clean else 1e-9}
        plain_loop.run(timed, after_batches(count), device=device, **loading()).close(commit=clean)
    assert_same(plain_loop.run(place, device=device, **loading()), expected)


def test_kill_9_and_then_a_clean_exit(where, tmp_path):
    run_script("plain_loop.py", "kill", cwd=tmp_path, status=-signal.SIGKILL)
    assert run_script("plain_loop.py", "leave", cwd=tmp_path)[0] == "4"
    seen = []
    place = {"service": tmp_path / "state", "name": "loop", "resume": True}
    resumed = plain_loop.run(place, lambda loop: seen.append(loop.step))
    assert seen[0] == 7
    assert_same(resumed, plain_loop.run(where))


def run_without_loader(place, until):
    model = make_model().append(nn.BatchNorm1d(4))
    optimizer = weighpoint.torch.AdamW(model.parameters(), 0.05, **place)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [4, 12, 16], 0.5)
    scaler = torch.amp.GradScaler("cpu", growth_interval=3)
    loop = optimizer.track(scheduler, model=model, scaler=scaler)
    for _ in range(loop.step, until):
        optimizer.zero_grad()
        backward(model, int(torch.randint(99, ())), scaler.scale)
        scaler.step(optimizer)
        scheduler.step()
        scaler.update()
    return optimizer, (weights(model), scaler.get_scale())


@pytest.mark.parametrize("clean", [False, True], ids=["crash", "exit"])
def test_20_steps_equal_10_a_restart_and_10(where, clean):
    _, expected = run_without_loader({**where, "name": where["name"] + "!"}, 20)
    place = {**where, "resume": True, "commit_seconds": 1e-9}
    run_without_loader(place, 10)[0].close(commit=clean)
    assert_same(run_without_loader(place, 20)[1], expected)


def test_a_commit_before_the_scheduler_s_step_waits_for_it(where):
    model = make_model()
    optimizer = weighpoint.torch.SGD(model.parameters(), 0.1, **where)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    optimizer.track(scheduler)
    train(model, optimizer, 2, scheduler.step)
    train(model, optimizer, 1)
    with pytest.warns(UserWarning, match="scheduler"):
        assert optimizer.commit() is None
    scheduler.step()
    train(model, optimizer, 2, scheduler.step)
    optimizer = weighpoint.torch.SGD(model.parameters(), 0.1, resume=True, **where)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    assert optimizer.track(scheduler).step == scheduler.last_epoch == 3
    assert optimizer.param_groups[0]["lr"] == 0.1 / 8


@pytest.mark.parametrize("durability", ["commit", "step"])
def test_resuming_without_track_and_with_groups_that_are_added(where, durability):
    def start(seed):
        model = make_model(seed=seed)
        model[0].bias.requires_grad_(False)
        place = {**where, "resume": True, "durability": durability}
        return model, weighpoint.torch.AdamW(model[0].parameters(), 0.01, **place)

    model, optimizer = start(0)
    optimizer.add_param_group({"params": model[2].parameters()})
    model[0].bias.add_(1)
    train(model, optimizer, 3)
    optimizer.commit()
    kept = weights(model)
    train(model, optimizer, 2)
    again, resumed = start(1)
    with pytest.raises(weighpoint.Invalid, match="add their groups"):
        resumed.step()
    resumed.add_param_group({"params": again[2].parameters()})
    if durability == "commit":
        assert_same(weights(again), kept)
        train(again, resumed, 2)
    assert_same(weights(again), weights(model))


def test_a_name_is_taken_up_only_when_asked_and_if_it_fits(where):
    model = make_model()
    optimizer = weighpoint.torch.AdamW(model.parameters(), **where)
    with pytest.raises(weighpoint.AlreadyExists, match="resume=True"):
        weighpoint.torch.AdamW(model.parameters(), **where)
    with pytest.raises(weighpoint.Invalid, match="adamw, not sgd"):
        weighpoint.torch.SGD(model.parameters(), resume=True, **where)
    with pytest.raises(weighpoint.Invalid, match="'0' has shape"):
        weighpoint.torch.AdamW(nn.Linear(2, 2).parameters(), resume=True, **where)
    with pytest.raises(weighpoint.Invalid, match="wrapped SGD"):
        weighpoint.torch.Durable(torch.optim.SGD(model.parameters()), resume=True, **where)
    optimizer.track(model=model)
    train(model, optimizer, 1)
    optimizer.close()
    with pytest.raises(weighpoint.Invalid, match=r"tracks \['model'\]"):
        weighpoint.torch.AdamW(model.parameters(), resume=True, **where).track()


def test_stored_metadata_runs_no_code(where, tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    model = make_model()
    optimizer = weighpoint.torch.AdamW(model.parameters(), **where)
    optimizer.component.commit(metadata=zlib.compress(pickle.dumps(Touches(), protocol=2)))
    with pytest.raises(weighpoint.Invalid, match="unsafe"):
        weighpoint.torch.AdamW(model.parameters(), resume=True, **where)
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("durability", ["commit", "step"])
@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("LBFGS", torch.float64), ("Adagrad", torch.bfloat16), ("Rprop", torch.float32)],
)
def test_any_optimizer_s_state_comes_back_to_the_bit(where, device, kind, dtype, durability):
    def start(seed, **place):
        model = make_model(device, seed).to(dtype)
        own = getattr(torch.optim, kind)(model.parameters(), lr=0.01)
        return model, weighpoint.torch.Durable(own, **place) if place else own

    def advance(model, optimizer):
        for _ in range(2):
            optimizer.step(lambda: optimizer.zero_grad() or backward(model, 0))

    reference, first = start(0), start(0, durability=durability, **where)
    for each in (reference, reference, first):
        advance(*each)
    first[1].close(commit=durability == "commit")
    model, optimizer = start(1, resume=True, durability=durability, **where)
    advance(model, optimizer)
    assert_same(weights(model), weights(reference[0]))
    assert optimizer.steps == 4


def test_the_example_learns(tmp_path):
    printed = run_script(HERE.parents[3] / "examples/pytorch_loop.py", cwd=tmp_path)
    assert float(printed[-1]) < 0.02


@pytest.mark.filterwarnings("ignore:Detected call of")
def test_a_scheduler_that_goes_first_holds_no_commit_up(where):
    model = make_model()
    optimizer = weighpoint.torch.SGD(model.parameters(), 0.1, **where)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    optimizer.track(scheduler)
    for _ in range(3):
        scheduler.step()
        train(model, optimizer, 1)
    assert optimizer.commit().version == 3


@pytest.fixture
def serve(tmp_path):
    """Starts a service on one folder, and gives its process and the arguments that reach it."""

    def start(address="127.0.0.1:0"):
        words = ["weighpoint", "serve", "--data", tmp_path, "--listen", address]
        process = subprocess.Popen(words, stdout=subprocess.PIPE, text=True)
        stack.callback(process.communicate)
        stack.callback(process.kill)
        address = process.stdout.readline().split()[-1]
        return process, {"service": address, "name": "loop", "resume": True}

    with ExitStack() as stack:
        yield start


def test_a_loop_goes_on_after_its_service_is_killed(where, serve):
    process, place = serve()
    with pytest.raises(weighpoint.Unavailable):
        impatient = weighpoint.connect(place["service"], reconnect=None)
        timed = {**place, "service": impatient, "commit_seconds": 1e-9}
        plain_loop.run(timed, lambda loop: loop.step == 4 and process.kill())
    assert_same(plain_loop.run(serve()[1]), plain_loop.run(where))


@pytest.mark.parametrize(("options", "wrapped"), [({}, False), ({"delay": 1}, False), ({}, True)])
def test_a_loop_runs_on_through_a_clean_restart(where, serve, options, wrapped):
    """The commit's tag is 1, and so is the version that the service commits as it exits."""
    process, place = serve()
    calls = itertools.count(1)

    def disturb(loop):
        if (call := next(calls)) == 1:
            loop._optimizers[0].commit()
        if call == 2:
            process.terminate()
            assert process.wait() == 0
            serve(place["service"])

    expected = plain_loop.run(where | options, wrapped=wrapped)
    assert_same(plain_loop.run(place | options, disturb, wrapped), expected)
    seen = []
    resumed = plain_loop.run(place | options, lambda loop: seen.append(loop.step), wrapped)
    assert seen[0] == 0
    assert_same(resumed, expected)
