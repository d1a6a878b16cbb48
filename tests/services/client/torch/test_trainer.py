"""Hugging Face's Trainer, in one process."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

import weighpoint
import weighpoint.torch
from tests.services.client.torch.support import assert_same
from tests.services.client.torch.trainer_run import STEPS, AtStep, make_trainer, run


def crash():
    raise InterruptedError


@pytest.mark.parametrize("delay", [0, 1])
def test_checkpoints_refer_to_commits_and_resume_exactly(service, where, device, tmp_path, delay):
    place = {**where, "resume": True, "delay": delay}
    undisturbed = {**place, "name": where["name"] + "!"}
    expected = run(tmp_path / "whole", undisturbed, device=device, save_strategy="no")
    for step in (2, 5):  # the first has a commit, but has not written its checkpoint
        with pytest.raises(InterruptedError):
            trainer = make_trainer(tmp_path / "out", place, device=device)
            trainer.add_callback(AtStep(step, crash))
            trainer.train()
    with pytest.raises(weighpoint.Conflict, match="resume_from_checkpoint"):
        make_trainer(tmp_path / "out", place, device=device).train()
    assert_same(run(tmp_path / "out", place, device=device), expected)

    last = tmp_path / f"out/checkpoint-{STEPS}"
    saved = load_file(last / "model.safetensors", device=device)
    assert_same(saved, {name: expected[name] for name in saved})
    with pytest.raises(KeyError, match="state"):
        plain = make_trainer(tmp_path / "plain", {}, device=device).optimizer
        plain.load_state_dict(torch.load(last / "optimizer.pt"))
    commits = service.describe(where["name"]).commits
    assert [each.version for each in commits if each.keep] == [STEPS - 2, STEPS]
    shutil.rmtree(last)
    assert_same(run(tmp_path / "out", place, device=device), expected)


def test_the_best_model_is_what_the_service_ends_with(service, where, tmp_path):
    best = {"eval_strategy": "steps", "eval_steps": 2, "load_best_model_at_end": True}
    best |= {"metric_for_best_model": "loss", "greater_is_better": True, "max_steps": 6}
    ours, theirs = run(tmp_path / "ours", where, **best), run(tmp_path / "theirs", {}, **best)
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)
    stored = service.open(where["name"]).pull()
    assert_same(
        {key: torch.from_numpy(stored[key]) for key in stored}, {key: ours[key] for key in stored}
    )


def test_checkpoints_by_time_of_a_wrapped_optimizer(where, tmp_path):
    def start():
        trainer = make_trainer(tmp_path, {}, [weighpoint.torch.TrainerCallback()], save_steps=99)
        place = {**where, "resume": True, "commit_seconds": 1e-9}
        trainer.optimizer = weighpoint.torch.Durable(trainer.optimizer, **place)
        return trainer

    with pytest.raises(InterruptedError):
        trainer = start()
        trainer.add_callback(AtStep(4, crash))
        trainer.train()
    last = weighpoint.torch.last_checkpoint(tmp_path)
    assert last.endswith("checkpoint-3")
    trainer = start()
    trainer.train(resume_from_checkpoint=last)
    assert_same(trainer.model.state_dict(), run(tmp_path / "theirs", {}, save_strategy="no"))


@pytest.mark.parametrize("with_callback", [False, True])
def test_an_optimizer_that_the_trainer_makes(where, tmp_path, with_callback):
    def start(kind, folder, *callbacks, **place):
        trainer = make_trainer(folder, {}, callbacks)
        trainer.optimizer = trainer.callback_handler.optimizer = None
        trainer.optimizer_cls_and_kwargs = kind, {"lr": 0.01, "eps": 1e-4, **place}
        trainer.train(resume_from_checkpoint=weighpoint.torch.last_checkpoint(folder))
        return trainer.model.state_dict()

    def ours(*callbacks):
        own = [weighpoint.torch.TrainerCallback()] * with_callback
        return start(weighpoint.torch.AdamW, tmp_path, *callbacks, *own, resume=True, **where)

    with pytest.raises(InterruptedError):
        ours(AtStep(5, crash))
    if not with_callback:  # the Trainer loads its weights first, and the resume replaces them
        with pytest.raises(weighpoint.Conflict, match="TrainerCallback"):
            ours()
        where["name"] += "!"
    expected = start(torch.optim.AdamW, tmp_path / "theirs")
    torch.testing.assert_close(ours(), expected, atol=1e-5, rtol=0)


def test_without_the_callback_checkpoints_hold_the_state(where, tmp_path):
    def start(*callbacks):
        trainer = make_trainer(tmp_path, {**where, "resume": True}, callbacks)
        trainer.remove_callback(weighpoint.torch.TrainerCallback)
        trainer.train(resume_from_checkpoint=weighpoint.torch.last_checkpoint(tmp_path))
        return trainer.model.state_dict()

    with pytest.raises(InterruptedError):
        start(AtStep(5, crash))
    assert torch.load(tmp_path / "checkpoint-4/optimizer.pt")["state"][0]["step"] == 4
    torch.testing.assert_close(start(), run(tmp_path / "theirs", {}), atol=1e-5, rtol=0)


def test_errors_name_what_is_missing(where, tmp_path):
    place = {**where, "resume": True}
    run(tmp_path / "out", place)
    with pytest.raises(weighpoint.NotFound, match="which this service lacks"):
        run(tmp_path / "out", {**place, "service": tmp_path / "empty"})
    shutil.rmtree(tmp_path / "out")
    with pytest.raises(weighpoint.Conflict, match="has no checkpoint"):
        run(tmp_path / "out", place)
