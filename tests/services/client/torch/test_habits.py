"""Loops as people write them. Each equals PyTorch's, also when it is stopped and resumed."""

import itertools
from contextlib import suppress
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel
from torch.utils.data import DataLoader

import weighpoint
import weighpoint.torch
from tests.services.client.torch.support import assert_same, make_model, train, weights

EPOCHS = 3


class Stop(Exception):
    pass


class Run:
    """With no `place` it is PyTorch's own. It raises Stop at its `stop_at`th pause."""

    def __init__(self, place, stop_at=None):
        self.place, self.stop_at, self.pauses = place, stop_at, 0
        self.model = make_model().append(nn.Dropout(0.2))
        self.loader = DataLoader(torch.randn(8, 6), 2, shuffle=True)
        self.optimizer = self.make_optimizer(self.model[2], "")

    def make_optimizer(self, module, name):
        own = torch.optim.SGD(module.parameters(), 0.1, momentum=0.9)
        if not self.place:
            return own
        return weighpoint.torch.Durable(own, **self.place | {"name": self.place["name"] + name})

    def track(self, **objects):
        if self.place:
            return self.optimizer.track(**objects)
        return SimpleNamespace(step=0, epoch=0, batch=0)

    def commit(self):
        if self.place:
            self.optimizer.commit()

    def pause(self):
        self.pauses += 1
        if self.pauses == self.stop_at:
            raise Stop

    def learn(self, batch, optimizer=None):
        self.model.zero_grad()
        (self.model(batch) - 1).square().mean().backward()
        (optimizer or self.optimizer).step()


def capped(run):
    loop = run.track(loader=run.loader)
    for _ in range(loop.epoch, EPOCHS):
        for index, batch in enumerate(run.loader, loop.batch):
            run.learn(batch)
            if index >= 2:
                break
            run.pause()
        run.commit()


def capped_before_the_step(run):
    loop = run.track(loader=run.loader)
    for _ in range(loop.epoch, EPOCHS):
        for index, batch in enumerate(run.loader, loop.batch):
            if index >= 2:
                break
            run.learn(batch)
            run.pause()
        run.commit()


def failing_while_a_batch_is_made(run):
    def collate(rows):
        noise = torch.rand(1)
        run.pause()
        return torch.stack(rows) + noise

    loader = DataLoader(torch.randn(4, 6), 2, shuffle=True, collate_fn=collate)
    for _ in range(run.track(loader=loader).epoch, EPOCHS):
        for batch in loader:
            run.learn(batch)


def peeking(run):
    loop = run.track(loader=run.loader)
    next(iter(run.loader))
    for _ in range(loop.epoch, EPOCHS):
        for batch in run.loader:
            run.learn(batch)
            run.pause()
        run.pause()


def evaluating_on_the_training_data(run):
    scheduler = torch.optim.lr_scheduler.ExponentialLR(run.optimizer, 0.5)
    loop = run.track(scheduler=scheduler, loader=run.loader)
    for _ in range(loop.epoch, EPOCHS):
        for batch in run.loader:
            run.learn(batch)
            run.pause()
        for index, _ in enumerate(run.loader):
            if index == 1:
                run.pause()
        scheduler.step()


def committing_before_the_epoch_s_scheduler(run):
    scheduler = torch.optim.lr_scheduler.ExponentialLR(run.optimizer, 0.5)
    loop = run.track(decay=scheduler, loader=run.loader)
    for _ in range(loop.epoch, EPOCHS):
        for batch in itertools.islice(run.loader, 3 - loop.batch):
            run.learn(batch)
        run.commit()
        torch.rand(1)
        scheduler.step()
        run.pause()


def drawing_from_an_iterator(run):
    loop, batches = run.track(loader=run.loader), iter(run.loader)
    for _ in range(loop.step, 9):
        if (batch := next(batches, None)) is None:
            batch = next(batches := iter(run.loader))
        run.learn(batch)
        run.pause()


def stepping_once_a_pass(run):
    loop = run.track(loader=run.loader)
    for _ in range(loop.epoch, EPOCHS):
        run.learn(torch.cat(list(run.loader)))
        run.pause()


def prefetching(run):
    ahead = {"batch": torch.randn(2, 6)}
    for _ in range(run.track(prefetched=ahead).step, 4):
        batch, ahead["batch"] = ahead["batch"], torch.randn(2, 6)
        run.learn(batch)
        run.pause()


def averaging(run):
    average = AveragedModel(run.model)
    slow = make_model(seed=1).requires_grad_(False)
    loop = run.track(loader=run.loader, model=run.model, average=average, slow=slow)
    for _ in range(loop.epoch, 2):
        for batch in run.loader:
            run.learn(batch)
            average.update_parameters(run.model)
            slow[2].bias.data.lerp_(run.model[2].bias.data, 0.5)
            run.pause()
    run.model = nn.Sequential(average, slow)


def averaging_with_no_loader(run):
    average = AveragedModel(run.model)
    for _ in range(run.track(average=average).step, 4):
        run.learn(torch.randn(2, 6))
        average.update_parameters(run.model)
        run.pause()
    run.model = average


def a_critic_with_several_steps_a_batch(run):
    critic = run.make_optimizer(run.model[0], " critic")
    loop = run.track(loader=run.loader, critic=critic)
    for _ in range(loop.epoch, 2):
        for batch in run.loader:
            for optimizer in (critic, critic, run.optimizer):
                run.learn(batch, optimizer)
            run.pause()


def a_generator_that_skips_batches(run):
    critic = run.make_optimizer(run.model[0], " critic")
    loop = run.track(loader=run.loader, critic=critic)
    for _ in range(loop.epoch, 2):
        for index, batch in enumerate(run.loader, loop.batch):
            run.pause()
            run.learn(batch, critic)
            if index % 2 == 0:
                run.learn(batch)


HABITS = [
    capped,
    capped_before_the_step,
    failing_while_a_batch_is_made,
    peeking,
    evaluating_on_the_training_data,
    committing_before_the_epoch_s_scheduler,
    drawing_from_an_iterator,
    stepping_once_a_pass,
    prefetching,
    averaging,
    averaging_with_no_loader,
    a_critic_with_several_steps_a_batch,
    a_generator_that_skips_batches,
]


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize("ending", ["crash", "timed", "close"])
def test_stopping_again_and_again_changes_nothing(where, habit, ending):
    habit(plain := Run(None))
    place = {**where, "resume": True, "commit_seconds": 1e-9 if ending == "timed" else None}
    for stop_at in (2, 2, 3, None):
        run = Run(place, stop_at)
        with suppress(Stop):
            habit(run)
        run.optimizer.close(commit=ending == "close")
    assert_same(weights(run.model), weights(plain.model))


def test_a_capped_pass_has_ended_and_a_pass_with_no_step_has_not_begun(where):
    run = Run(where)
    loop, seen = run.track(loader=run.loader), []
    for _ in range(2):
        for index, batch in enumerate(run.loader, loop.batch):
            run.learn(batch)
            list(run.loader)
            seen.append((loop.epoch, index, loop.batch))
            if index == 1:
                break
        list(run.loader)
    assert seen == [(0, 0, 1), (0, 1, 2), (1, 0, 1), (1, 1, 2)]
    assert (loop.epoch, loop.batch) == (2, 0)


def test_a_peek_that_only_the_resume_makes_takes_nothing(where):
    for is_resume in (False, True):
        run = Run(where | {"resume": True})
        loop = run.track(loader=run.loader)
        if is_resume:
            next(iter(run.loader))
        for batch in run.loader:
            run.learn(batch)
            if loop.step == 1:
                break
        run.optimizer.close()
    assert (loop.step, loop.epoch) == (4, 1)


def test_a_scheduler_cannot_be_forgotten(where):
    run = Run(where)
    torch.optim.lr_scheduler.ExponentialLR(run.optimizer, 0.5)
    with pytest.raises(weighpoint.Invalid, match="has a scheduler"):
        run.track(loader=run.loader)
    run.track(loader=run.loader, exact=False)


def test_a_loader_is_tracked_once(where):
    run = Run(where)
    run.track(loader=run.loader)
    with pytest.raises(weighpoint.Conflict, match="other=second"):
        run.make_optimizer(run.model[0], "!").track(loader=run.loader)


def test_a_frozen_base_is_not_stored_but_must_come_back_the_same(service, where):
    def start(seed):
        model = make_model(seed=seed)
        model[0].requires_grad_(False)
        optimizer = weighpoint.torch.AdamW(model[2].parameters(), resume=True, **where)
        optimizer.track(model=model)
        train(model, optimizer, 2)
        optimizer.close()

    start(0)
    start(0)
    assert where["name"] + ".tracked" not in [each.name for each in service.list()]
    with pytest.raises(weighpoint.Invalid, match=r"model\.0\.weight"):
        start(1)


def test_tracked_parameters_may_exceed_the_limit_of_metadata(where):
    def start():
        optimizer = weighpoint.torch.SGD(make_model().parameters(), resume=True, **where)
        return optimizer, nn.Linear(2300, 2300, bias=False)

    optimizer, large = start()
    optimizer.track(large=large)
    nn.init.normal_(large.weight)
    optimizer.close()
    start()[0].close()
    optimizer, again = start()
    optimizer.track(large=again)
    assert torch.equal(again.weight, large.weight)


@pytest.mark.parametrize("is_whole", [True, False])
def test_ctrl_c_commits_the_last_whole_turn_or_says_where_a_resume_starts(where, is_whole):
    def go(run, interrupted_at=None):
        average = AveragedModel(run.model)
        loop = run.track(loader=run.loader, average=average)
        for index, batch in enumerate(run.loader, loop.batch):
            torch.rand(1)
            if index == interrupted_at and is_whole:
                raise KeyboardInterrupt
            run.learn(batch)
            if index == interrupted_at:
                raise KeyboardInterrupt
            average.update_parameters(run.model)
        return weights(average)

    expected = go(Run(None))
    run = Run(where)
    message = "was committed at step 2" if is_whole else "a resume starts from step 0"
    with pytest.warns(match=message), pytest.raises(KeyboardInterrupt), run.optimizer:
        go(run, 2)
    run = Run(where | {"resume": True})
    assert run.optimizer.steps == 2 * is_whole
    assert_same(go(run), expected)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    weighpoint.connect("~/plain").close()
    optimizer = weighpoint.torch.SGD(make_model().parameters(), service="~/runs", name="model")
    service = optimizer.component.service
    optimizer.close()
    service.close()
    assert {str(each.relative_to(tmp_path)) for each in tmp_path.glob("*/*")} == {
        "home/plain",
        "home/runs",
    }


def reading_ahead(run, **options):
    run.track(loader=run.loader, **options)
    for batch, _ in itertools.pairwise(run.loader):
        run.learn(batch)
        run.pause()


def forgetting_the_loader(run, **options):
    batches = list(run.loader)
    run.track(**options)
    for batch in batches:
        run.learn(batch)
        run.pause()


@pytest.mark.parametrize("habit", [reading_ahead, forgetting_the_loader])
def test_a_resume_that_computes_something_else_is_refused_unless_that_is_meant(where, habit):
    place = {**where, "resume": True, "commit_seconds": 1e-9}
    with pytest.raises(Stop), (run := Run(place, stop_at=2)).optimizer:
        habit(run)
    refusal = pytest.raises(weighpoint.Conflict, match="other gradients")
    with refusal, (run := Run(place)).optimizer:
        habit(run)
    run = Run(place)
    assert run.optimizer.steps == 1
    habit(run, exact=False)
    assert run.optimizer.steps > 1
