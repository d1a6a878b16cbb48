"""Tasks through the real runtime and service."""

import json
import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

import weighpoint as client
from tests.end_to_end.reference import AsyncRun
from tests.services.hosted import reference, summed_zoo, zoo
from tests.services.hosted.conftest import SETTINGS
from weighpoint.torch.pipeline._data import Batches
from weighpoint.torch.pipeline._workload import Recipe

AWKWARD = [f"model.task={zoo.__file__}:awkward", "micro_batch=3", "step_every=3"]
SGD = "optimizer={type: sgd, lr: 0.05, momentum: 0.9, weight_decay: 0.1}"


def saved(folder, out="run"):
    return load_file(folder / out / "model/model.safetensors")


def check_equals_the_unsplit_model(folder, lines):
    """An epoch has 22 examples, so its last step is short, and so is its last micro-batch."""
    task = Recipe(zoo.awkward).build()
    optimizer = torch.optim.SGD(task.model.parameters(), 0.05, momentum=0.9, weight_decay=0.1)
    losses, val_loss = reference.train_sync(task, optimizer, 6, micro_batch=3, step_every=3)
    assert [line["loss"] for line in lines] == pytest.approx(losses, rel=1e-4)
    assert lines[-1]["val_loss"] == pytest.approx(val_loss, rel=1e-4)
    assert lines[-1]["val_tokens"] == sum(map(len, task.validation))
    torch.testing.assert_close(saved(folder), dict(task.model.state_dict()), rtol=1e-4, atol=1e-5)


def check_exported(tensors, kind, weighpoint):
    """Put into a new model, they give the run's own."""
    model = Recipe(zoo.awkward).build().model
    trained = {name for name, each in model.named_parameters() if each.requires_grad}
    assert {tensors[name].dtype for name in trained} == {kind}
    assert tensors["blocks.2.norm.num_batches_tracked"].dtype == torch.int64
    assert not model.load_state_dict(tensors, strict=False).unexpected_keys
    for name, wanted in saved(weighpoint.folder).items():
        rounded = wanted.to(kind).float() if name in trained | {"head.weight"} else wanted
        assert torch.equal(model.state_dict()[name], rounded), name


def test_train_runs_a_task_and_shows_its_failure(weighpoint):
    words = [*SETTINGS, *AWKWARD, SGD, "epochs=2", "pipeline.schedule=sync"]
    weighpoint.run("train", *words, "pipeline.cuts=[blocks.1]")
    check_equals_the_unsplit_model(weighpoint.folder, weighpoint.metrics())

    weighpoint.run("report", "run", "--trace=trace.json")
    page = (weighpoint.folder / "run/report.html").read_text()
    assert '"name":"val_tokens"' in page and '"state":"finished"' in page
    spans = json.loads((weighpoint.folder / "trace.json").read_text())["traceEvents"]
    assert len({each["pid"] for each in spans if each["name"] == "backward"}) == 2

    for dtype, kind in ("fp32", torch.float32), ("bf16", torch.bfloat16):
        weighpoint.run("export", "run", dtype, "--dtype", dtype)
        check_exported(load_file(weighpoint.folder / dtype / "model.safetensors"), kind, weighpoint)

    assert "only its own code" in weighpoint.run("generate", "run", "a", status=1).stderr

    failing = [f"model.task={zoo.__file__}:failing", "out=other", "pipeline.stages=1"]
    message = weighpoint.run("train", *failing, status=1).stderr
    assert 'raise KeyError("no such thing")' in message
    assert message.endswith("stage 0 failed: KeyError: 'no such thing'\n")
    assert not (weighpoint.folder / "other").exists()


def test_torchrun_needs_no_service(weighpoint):
    script = weighpoint.folder / "script.py"
    script.write_text(
        "from zoo import awkward\nfrom weighpoint.torch import pipeline\npipeline.train(awkward)\n"
    )
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--nnodes=1"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    words = [*SETTINGS, *AWKWARD[1:], SGD, "epochs=2", "pipeline.schedule=gpipe"]
    paths = os.pathsep.join([os.path.dirname(zoo.__file__), *sys.path])
    subprocess.run(
        [*torchrun, *loopback, script, *words, "pipeline.recompute=true"],
        cwd=weighpoint.folder, env=os.environ | {"PYTHONPATH": paths}, check=True, timeout=300,
    )  # fmt: skip
    check_equals_the_unsplit_model(weighpoint.folder, weighpoint.metrics())
    assert json.loads((weighpoint.folder / "run/job.json").read_text())["model.type"] == "torch"


@pytest.mark.parametrize(("step_every", "lag", "predict"), [(1, 0, "none"), (3, 1, "linear")])
def test_async_equals_its_formula(job, step_every, lag, predict):
    """Four stages with no recomputation get the gradients of the forward's weights."""
    steps = 8
    job.train(
        f"model.task={zoo.__file__}:chain", f"steps={steps}", f"step_every={step_every}",
        "micro_batch=2", "optimizer={type: adamw, lr: 0.05}", "pipeline.schedule=async",
        f"pipeline.lag={lag}", f"pipeline.predict={predict}", stages=4,
    )  # fmt: skip
    task = Recipe(zoo.chain).build()
    batches = Batches(task, 2, seed=0)

    class Data:
        def loss(self, model, index):
            return task.loss(model, batches.training(0, index).content)

    run = AsyncRun(task.model, predict, lr=0.05)
    losses = run.train(Data(), steps, step_every, lambda name: 3 - int(name[0]) + lag)
    assert [line["loss"] for line in job.metrics()] == pytest.approx(losses, rel=1e-4)
    torch.testing.assert_close(
        saved(job.folder), dict(task.model.state_dict()), rtol=1e-3, atol=1e-4
    )


def test_side_streams_change_no_bit(job):
    """With a tied table, and steps whose last micro-batches are empty."""
    words = [*AWKWARD[1:], SGD, "epochs=2", "pipeline.lag=4"]
    job.train(AWKWARD[0], *words)
    for is_prompt in (False, True):
        task = [f"model.task={summed_zoo.__file__}:awkward", f"model.args.is_prompt={is_prompt}"]
        job.train(*task, *words, f"out=run{is_prompt}")
        summed = saved(job.folder, f"run{is_prompt}")
        torch.testing.assert_close(summed, saved(job.folder), rtol=0, atol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_stages_on_a_gpu_equal_those_on_the_cpu(job):
    words = [f"model.task={zoo.__file__}:chain", "steps=6", "step_every=3", SGD, "pipeline.lag=1"]
    job.train(*words)
    job.train(*words, "device=cuda", "out=gpu")
    torch.testing.assert_close(saved(job.folder, "gpu"), saved(job.folder), rtol=1e-4, atol=1e-5)
    assert job.metrics("gpu", "statistics.jsonl")[-1]["stages"][0]["gpu_bytes"] > 0


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_stop_and_a_resume_change_no_bit(job, replicas):
    """With dropout, batch statistics, a tied table and stale weights."""
    words = [*AWKWARD, "pipeline.schedule=async", "eval_every=4", "model.args.examples=24"]
    shape = {"stages": 4 - replicas, "replicas": replicas}
    job.start(*words, "steps=1e8", **shape)
    job.program.wait_until(lambda: len(job.metrics()) >= 2)
    job.stop()
    steps = f"steps={len(job.metrics()) + 5}"
    job.train(*words, steps, **shape)
    job.train(*words, steps, "out=whole", "pipeline.recompute=true", **shape)
    torch.testing.assert_close(saved(job.folder), saved(job.folder, "whole"), rtol=0, atol=0)
    resumed, whole = (
        [(line["loss"], line.get("val_loss")) for line in job.metrics(out)]
        for out in ("run", "whole")
    )
    assert resumed == whole


def test_other_cuts_take_over_weights_moments_and_buffers(job):
    words = [*AWKWARD, SGD, "pipeline.schedule=sync"]
    job.train(*words, "steps=4", stages=3)
    job.train(*words, "steps=6", stages=2)
    check_equals_the_unsplit_model(job.folder, job.metrics())
    job.train(*words, "steps=6", stages=1)
    check_equals_the_unsplit_model(job.folder, job.metrics())


def test_a_reader_gets_the_config_and_the_weights_of_a_model_from_transformers(job):
    job.train(f"model.task={zoo.__file__}:from_transformers", "model.args.name=gpt2", "steps=2")
    with client.connect(job.address) as service:
        pulled = client.Job("run", service).pull()

    written = json.loads((job.folder / "run/model/config.json").read_text())
    assert pulled.config | {"dtype": "float32"} == written and not pulled.has_frozen
    weights = {name: torch.from_numpy(values) for name, values in pulled.weights.items()}
    torch.testing.assert_close(weights, saved(job.folder), rtol=0, atol=0)


def test_a_killed_rank_comes_back_to_the_same_bits(job):
    """The others open their stages anew, and go back to a commit."""
    words = [*AWKWARD, "pipeline.schedule=async", "commit_every=3"]
    job.start(*words, "steps=1e8", stages=3)
    job.program.wait_until(lambda: len(job.metrics()) >= 5)
    job.restart(1)
    done = len(job.metrics())
    job.program.wait_until(lambda: len(job.metrics()) >= done + 10)
    job.stop()
    steps = f"steps={len(job.metrics())}"
    job.train(*words, steps, stages=3)
    job.train(*words, steps, "out=whole", stages=3)
    torch.testing.assert_close(saved(job.folder), saved(job.folder, "whole"), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["model.task=a.py:b", "model.layers=2"], "model.layers is for native models"),
        (["model.task=a.py:b", "model.args=3"], "model.args must be a mapping"),
        (["model.task=a.py:b", "pipeline.cuts=a"], "pipeline.cuts must be a list"),
        (["model.task=a.py:b", "pipeline.cuts=[a]", "pipeline.stages=3"], "makes 2 stages"),
        (["job.yaml", "model.args.a=1"], "model.args is for a job with a model.task"),
    ],
)
def test_wrong_keys_are_refused_before_python_starts(weighpoint, words, message):
    assert message in weighpoint.run("train", *words, "out=run", status=2).stderr


@pytest.mark.parametrize("python", ["false", "no-such-python"])
def test_a_python_that_will_not_do_is_named(weighpoint, python):
    words, env = ["train", "out=run", "model.task=a.py:b"], {"WEIGHPOINT_PYTHON": python}
    assert f"{python} will not do" in weighpoint.run(*words, env=env, status=2).stderr
    assert not (weighpoint.folder / "run").exists()
