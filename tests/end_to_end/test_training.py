"""`weighpoint train` against transformers and PyTorch."""

import math

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, get_cosine_schedule_with_warmup

from tests.end_to_end.reference import (
    AsyncRun,
    Data,
    make_model,
    relative_error,
    saved_weights,
    stage_of,
    train_sync,
)

# Attention's key bias has no gradient but rounding noise, which a smaller eps would blow up.
ADAMW = {"lr": 3e-3, "betas": [0.9, 0.99], "eps": 1e-5, "weight_decay": 0.1}


def train(weighpoint, stages, *overrides, optimizer=ADAMW):
    options = [f"optimizer.{name}={value}" for name, value in optimizer.items()]
    sizes = ["model.path=start", "model.layers=3", "model.width=24"]
    weighpoint.train(*sizes, f"pipeline.stages={stages}", *options, *overrides)
    return weighpoint.metrics(), saved_weights(weighpoint.folder / "run")


def assert_same_run(weighpoint, outcome, model, losses, tolerance=1e-3):
    """Compares what training changed, which is a stricter test than comparing the weights."""
    lines, weights = outcome
    assert [line["loss"] for line in lines] == pytest.approx(losses, rel=1e-5)
    start = dict(
        AutoModelForCausalLM.from_pretrained(weighpoint.folder / "start").named_parameters()
    )
    assert weights.keys() == start.keys()
    for name, value in model.named_parameters():
        assert relative_error(weights[name] - start[name], value - start[name]) < tolerance, name


@pytest.mark.parametrize(
    ("stages", "tied", "precision", "tolerance"),
    [
        (1, True, "fp32", 1e-4),
        (2, True, "fp32", 1e-4),
        (3, True, "fp32", 1e-4),
        (3, False, "fp32", 1e-4),
        (2, True, "bf16", 5e-2),
    ],
)
def test_loss_and_every_gradient(weighpoint, text, stages, tied, precision, tolerance):
    model = make_model(weighpoint.folder / "start", tied=tied)
    data = Data(text)
    loss = (data.loss(model, 0) + data.loss(model, 1)) / 2
    loss.backward()

    # One step of plain SGD leaves the gradient in the weights, and a high rate keeps its digits.
    rate = 4096
    sgd = {"type": "sgd", "lr": rate}
    lines, weights = train(weighpoint, stages, "steps=1", f"precision={precision}", optimizer=sgd)

    assert lines[0]["loss"] == pytest.approx(loss.item(), rel=tolerance / 10)
    assert weights.keys() == dict(model.named_parameters()).keys()
    for name, value in model.named_parameters():
        assert relative_error((value - weights[name]) / rate, value.grad) < tolerance, name


@pytest.mark.parametrize(
    ("stages", "schedule"), [(1, "sync"), (2, "sync"), (3, "sync"), (3, "gpipe"), (2, "seq")]
)
def test_twenty_flushed_steps_equal_adamw(weighpoint, text, stages, schedule):
    model = make_model(weighpoint.folder / "start")
    optimizer = torch.optim.AdamW(model.parameters(), **ADAMW)
    scheduler = get_cosine_schedule_with_warmup(optimizer, 5, 20)
    losses = train_sync(model, Data(text), [optimizer], 20, 3, schedulers=[scheduler])

    rates = "lr_schedule={type: cosine, warmup_steps: 5}"
    outcome = train(
        weighpoint, stages, "steps=20", "step_every=3", rates, f"pipeline.schedule={schedule}"
    )

    assert_same_run(weighpoint, outcome, model, losses)
    assert outcome[0][-1]["val_loss"] == pytest.approx(Data(text).val_loss(model, 2), rel=1e-5)


def clipper(mode, limit):
    def clip(model):
        components = {}
        for name, value in model.named_parameters():
            component = "embedding" if ".wte." in name else stage_of(name, 3)
            components.setdefault("all" if mode == "global" else component, []).append(value)
        for values in components.values():
            share = sum(value.numel() for value in values) / model.num_parameters()
            bound = limit * math.sqrt(share) if mode == "proportional" else limit
            assert torch.nn.utils.clip_grad_norm_(values, bound) > bound

    return clip


@pytest.mark.parametrize("mode", ["global", "local", "proportional"])
def test_clipping(weighpoint, text, mode):
    model = make_model(weighpoint.folder / "start")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    losses = train_sync(model, Data(text), [optimizer], 6, 2, clip=clipper(mode, 0.1))

    clipping = ["pipeline.schedule=sync", "clip_norm=0.1", f"clip_mode={mode}"]
    outcome = train(weighpoint, 3, *clipping, optimizer={"type": "sgd", "lr": 0.5})

    assert_same_run(weighpoint, outcome, model, losses)


@pytest.mark.parametrize(
    ("step_every", "lag", "predict", "clip_mode"),
    [
        (1, 0, "msnag", None),
        (2, 1, "linear", None),
        (2, 3, "none", None),
        (4, "step", "msnag", None),
        (3, 0, "linear", "global"),
        (2, 1, "linear", "proportional"),
    ],
)
def test_async_equals_its_formula(weighpoint, text, step_every, lag, predict, clip_mode):
    def delay_of(name):
        depth = 2 if clip_mode == "global" else 2 - stage_of(name, 3)
        return max(depth, step_every) if lag == "step" else depth + lag

    model = make_model(weighpoint.folder / "start")
    run, data = AsyncRun(model, predict, **ADAMW), Data(text)
    losses = run.train(data, 10, step_every, delay_of, clip_mode and clipper(clip_mode, 0.1))

    pipeline = [f"step_every={step_every}", f"pipeline.lag={lag}", f"pipeline.predict={predict}"]
    clipping = ["clip_norm=0.1", f"clip_mode={clip_mode}"] if clip_mode else []
    outcome = train(weighpoint, 3, "steps=10", "eval_every=3", *pipeline, *clipping)

    assert_same_run(weighpoint, outcome, model, losses)
    evaluated = {line["step"]: line["val_loss"] for line in outcome[0] if "val_loss" in line}
    assert list(evaluated) == [3, 6, 9, 10]
    for step, val_loss in evaluated.items():
        for name, value in model.named_parameters():
            value.data.copy_(run.history[step][name][0])
        assert val_loss == pytest.approx(data.val_loss(model, 2), rel=1e-5)


def test_muon_takes_the_hidden_matrices_and_adamw_the_rest(weighpoint, text):
    model = make_model(weighpoint.folder / "start").float()
    hidden = {n: p for n, p in model.named_parameters() if ".h." in n and p.dim() == 2}
    others = [p for n, p in model.named_parameters() if n not in hidden]
    options = {"lr": 3e-3, "weight_decay": 0.1, "eps": 1e-5}
    muon = torch.optim.Muon(hidden.values(), adjust_lr_fn="match_rms_adamw", **options)
    losses = train_sync(model, Data(text), [muon, torch.optim.AdamW(others, **options)], 6, 2)

    lines, _ = train(weighpoint, 2, "pipeline.schedule=sync", optimizer={"type": "muon", **options})

    # PyTorch orthogonalizes in bf16.
    assert [line["loss"] for line in lines] == pytest.approx(losses, rel=2e-3)


def test_transformers_loads_the_result(weighpoint, text):
    weighpoint.train("steps=60", "optimizer.lr=1e-2")

    folder = weighpoint.folder / "run/model"
    model, problems = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(problems.values())
    assert model.lm_head.weight is model.transformer.wte.weight
    assert AutoTokenizer.from_pretrained(folder)("a é\n").input_ids == list("a é\n".encode())
    lines = weighpoint.metrics()
    assert lines[-1]["val_loss"] == pytest.approx(Data(text).val_loss(model, 2), rel=1e-5)
    assert lines[-1]["val_loss"] < lines[0]["loss"] / 2


def test_a_job_that_only_skips_stops(weighpoint):
    result = weighpoint.train("steps=1000", "optimizer={type: sgd, lr: 1e30}", status=1)

    assert "skipped 10 steps in a row" in result.stderr
    assert weighpoint.metrics()[-1]["loss"] is None
    assert not (weighpoint.folder / "run/model").exists()


def test_a_job_that_diverges_at_its_end_gives_no_model(weighpoint):
    result = weighpoint.train("steps=3", "optimizer={type: sgd, lr: 1e30}", status=1)

    assert "the model has diverged" in result.stderr
    assert not (weighpoint.folder / "run/model").exists()


def test_records_that_are_learned_as_bytes_are_pointed_out(weighpoint):
    (weighpoint.folder / "chat.jsonl").write_text('{"text": "one step ahead"}\n' * 100)

    assert "set model.path" in weighpoint.train("data.text=chat.jsonl").stderr
    assert "set model.path" not in weighpoint.train("out=plain").stderr


@pytest.mark.parametrize("clip_mode", ["global", "local"])
def test_replicas_equal_one_pipeline_with_all_their_micro_batches(weighpoint, text, clip_mode):
    model = make_model(weighpoint.folder / "start")
    optimizer = torch.optim.AdamW(model.parameters(), **ADAMW)
    losses = train_sync(model, Data(text), [optimizer], 6, 4, clip=clipper(clip_mode, 0.1))

    settings = ["pipeline.schedule=sync", "clip_norm=0.1", f"clip_mode={clip_mode}"]
    outcome = train(weighpoint, 3, "pipeline.replicas=2", "commit_every=2", *settings)

    assert_same_run(weighpoint, outcome, model, losses)
    assert outcome[0][-1]["val_loss"] == pytest.approx(Data(text).val_loss(model, 2), rel=1e-5)


@pytest.mark.parametrize("schedule", ["async", "gpipe"])
def test_recomputation_changes_no_bit(weighpoint, schedule):
    settings = [f"pipeline.schedule={schedule}", "eval_every=2", "step_every=3"]
    weighpoint.train(*settings)
    weighpoint.train(*settings, "pipeline.recompute=true", "out=again")

    kept, repeated = (
        weighpoint.folder / out / "model/model.safetensors" for out in ["run", "again"]
    )
    assert kept.read_bytes() == repeated.read_bytes()


def test_the_loss_multiplier_scales_gradients_and_not_the_loss(weighpoint, text):
    model = make_model(weighpoint.folder / "start")
    losses = train_sync(model, Data(text), [torch.optim.SGD(model.parameters(), lr=0.3)], 6, 2)

    settings = ["pipeline.schedule=sync", "loss_multiplier=3"]
    outcome = train(weighpoint, 2, *settings, optimizer={"type": "sgd", "lr": 0.1})

    assert_same_run(weighpoint, outcome, model, losses)
