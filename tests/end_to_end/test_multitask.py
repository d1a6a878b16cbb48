"""Native models that share components."""

import copy
import json
import re
import signal
from statistics import fmean

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import weighpoint as client
from tests.end_to_end.conftest import ROOT
from tests.end_to_end.multitask_reference import Reference, losses_in, outcome
from tests.end_to_end.ranks import Ranks, await_steps, commit_tags, last_step
from tests.end_to_end.reference import Data, make_model, relative_error

SIZES = {"width": 16, "heads": 2, "context": 16, "layers": 1}


def make_tasks(tied=False, rank_of_b=0):
    """All share `low`. `top` is on both ranks, and so is `bc` unless b is on rank 1."""

    def task(name, table, top, **keys):
        components = [table, "low", top, table if tied else f"{name}_out"]
        return {"data": {"text": f"{name}.txt"}, "components": components, **keys}

    return {
        "c": task("c", "bc", "top", rank=1),
        "a": task("a", "a", "top"),
        "b": task("b", "bc", "b_top", rank=rank_of_b, weight=2, first_step=3),
    }


def write_job(weighpoint, text, tasks, **keys):
    texts = {"a": text, "b": text.upper(), "c": text[::-1]}
    for name, content in texts.items():
        (weighpoint.folder / f"{name}.txt").write_bytes(content)
    job = {"out": "run", "model": SIZES, "tasks": tasks, "steps": 12, "micro_batch": 2}
    job |= {"step_every": 2, "device": "cpu", "precision": "fp32", "threads": 1, "eval_batches": 2}
    (weighpoint.folder / "job.yaml").write_text(json.dumps(job | keys))
    return texts


def share_modules(base, tasks, tied):
    """Each task's model, and each component's parameters."""
    body = base.transformer
    parts, models = {}, {}
    for name, keys in tasks.items():
        table, low, top, head = keys["components"]
        model = models[name] = copy.deepcopy(base)
        own = model.transformer
        own.wte, own.wpe = parts.setdefault((table, 0), copy.deepcopy([body.wte, body.wpe]))
        (own.h[0],) = parts.setdefault((low, 1), [copy.deepcopy(body.h[0])])
        (own.h[1],) = parts.setdefault((top, 1), [copy.deepcopy(body.h[1])])
        if tied:
            model.lm_head.weight = own.wte.weight
        own.ln_f, model.lm_head = parts.setdefault((head, 2), [own.ln_f, model.lm_head])
    modules = {name: torch.nn.ModuleList() for name, _ in parts}
    for (name, _), each in parts.items():
        modules[name].extend(each)
    return models, {name: list(each.parameters()) for name, each in modules.items()}


@pytest.mark.parametrize(
    ("tied", "rank_of_b", "sampling", "clip_norm"),
    [(False, 0, "weighted", 0), (True, 1, "round_robin", 0.2)],
)
def test_three_tasks_on_two_ranks_equal_pytorch(
    weighpoint, text, tied, rank_of_b, sampling, clip_norm
):
    tasks = make_tasks(tied, rank_of_b)
    base = make_model(weighpoint.folder / "base", layers=2, tied=tied)
    layers = {name: {"layers": 1} for name in ("low", "top", "b_top")}
    texts = write_job(weighpoint, text, tasks, model={"path": "base"}, components=layers)
    keys = (f"task_sampling={sampling}", f"clip_norm={clip_norm}", "commit_every=5")
    log = weighpoint.train(*Reference.KEYS, *keys).stderr

    models, components = share_modules(base, tasks, tied)
    data = {name: Data(texts[name], seed=seed) for seed, name in enumerate(sorted(tasks))}

    def loss_of(task, turn):
        return sum(data[task].loss(models[task], 2 * turn + i) for i in range(2)) / 2

    reference = Reference(tasks, components, loss_of)
    for step, line in enumerate(weighpoint.metrics(), 1):
        assert losses_in(line) == pytest.approx(reference.step(step, sampling, clip_norm), rel=1e-5)
    assert step == 12
    held_out = {f"val_loss/{name}": data[name].val_loss(models[name], 2) for name in tasks}
    held_out["val_loss"] = fmean(held_out.values())
    assert losses_in(line, "val_") == pytest.approx(held_out, rel=1e-5)
    for name, model in models.items():
        found = AutoModelForCausalLM.from_pretrained(weighpoint.folder / "run/model" / name)
        for value, expected in zip(found.parameters(), model.parameters(), strict=True):
            assert relative_error(value, expected) < 1e-4
        assert re.search(rf"tasks:.* {name} {100 * reference.turns[name] / 24:.0f}% loss \d", log)

    (service,) = json.loads(weighpoint.run("status", "--json", "run").stdout)
    versions = {each["name"]: each["version"] for each in service["components"]}
    assert versions == {f"run/{name}": count for name, count in reference.versions.items()}
    assert len(set(versions.values())) > 1
    assert commit_tags(weighpoint, "run")[-1] == 12
    weighpoint.run("export", "run", "alone", "--task", "b")
    for file in "model.safetensors", "config.json":
        written = (weighpoint.folder / "run/model/b" / file).read_bytes()
        assert (weighpoint.folder / "alone" / file).read_bytes() == written


def test_a_killed_run_ends_with_the_same_bits(weighpoint, text):
    write_job(weighpoint, text, make_tasks(), commit_every=3, eval_every=7, clip_norm=1)
    train = weighpoint.start_training(until_step=10)
    for victim in "--rank 1", " serve", "--rank 0":
        weighpoint.signal(victim, "KILL")
        await_steps(weighpoint, 15, train)
    train.send_signal(signal.SIGKILL)
    weighpoint.wait_until(lambda: not weighpoint.processes())
    steps = f"steps={last_step(weighpoint) + 10}"
    assert "resuming from step" in weighpoint.train(steps).stderr
    assert "are done already" in weighpoint.train(steps).stderr

    weighpoint.train(steps, "out=undisturbed", "commit_every=null")
    assert outcome(weighpoint) == outcome(weighpoint, "undisturbed")
    for change in "tasks.b.weight=3", "clip_mode=local", "task_sampling=round_robin":
        refusal = weighpoint.train(steps, change, status=1).stderr
        assert f"{change.partition('=')[0]} is " in refusal


def test_readers_get_the_commits_of_components_on_two_services(weighpoint, text):
    tasks = make_tasks(rank_of_b=1)
    tasks["b"]["first_step"] = 8
    write_job(weighpoint, text, tasks, commit_every=2, keep_last=4, optimizer={"type": "muon"})
    ranks = Ranks(weighpoint, services=2)
    ranks.start(words=())
    ranks.finish()
    weighpoint.train("out=short", "steps=6")

    with client.connect(ranks.addresses[0]) as one, client.connect(ranks.addresses[1]) as two:
        job = client.Job("run", one, two)
        assert next(job.watch()) == 12
        weights = job.pull(6).weights
    short = load_file(weighpoint.folder / "short/model/b/model.safetensors")
    assert (weights["b_out/lm_head.weight"] == short["lm_head.weight"].numpy()).all()
    export = ("export", "run", "b", "--service", ",".join(ranks.addresses), "--step", 6)
    assert "one of the job's tasks: c, a, b" in weighpoint.run(*export, status=1).stderr
    weighpoint.run(*export, "--task", "b")
    found = load_file(weighpoint.folder / "b/model.safetensors")
    assert found.keys() == short.keys() and all(found[name].equal(short[name]) for name in short)


def test_mistakes_are_refused_before_anything_starts(weighpoint, text):
    write_job(weighpoint, text, make_tasks())
    for change, cause in {
        "pipeline.schedule=async": "cannot have `pipeline`",
        "epochs=2": "give `steps`",
        "lora.rank=4": "cannot have `lora`",
        "tasks.c.rank=2": "rank 1 would be idle",
        "tasks.c.first_step=2": "rank 1 would be idle",
        "tasks.c.wieght=2": "tasks.c.weight",
        "tasks.c.weight=0": "tasks.c.weight",
        "tasks.c.data.text=null": "tasks.c: the job needs 'data.text'",
        "tasks.c.data.text=none.txt": "none.txt",
        "tasks.c.components=[bc, c_out]": "must list an embedding, layers and a head",
        "tasks.c.components=[bc, low, low, c_out]": "has 'low' twice",
        "tasks.c.components=[bc, top, low, c_out]": "'low' must be the same part of the model",
        "tasks.c.components=[../x, low, c_out]": "a component's name must be",
        "components.lwo.layers=2": "components.lwo",
        "tasks=[a, b]": "tasks must map",
        "bucketing.tokens=64": "needs a model.path with a tokenizer",
    }.items():
        assert cause in weighpoint.train(change, status=2).stderr
    assert "no pipeline to plan" in weighpoint.run("plan", "job.yaml", status=2).stderr
    assert not (weighpoint.folder / "run").exists()


def test_a_resume_goes_by_the_tasks_and_not_by_their_spelling(weighpoint, text):
    write_job(weighpoint, text, make_tasks())
    short = "steps=2", "tasks.c.first_step=1"
    weighpoint.train(*short, "tasks.gone=null", "tasks.c.weight=1")
    weighpoint.train(*short, "tasks.c.weight=null")
    assert (
        "weight is 3.0, but was 1.0"
        in weighpoint.train(*short, "tasks.c.weight=3", status=1).stderr
    )


def test_the_example_learns_every_task(weighpoint):
    for folder in "docs", "examples", "services":
        (weighpoint.folder / folder).symlink_to(ROOT / folder)
    small = ("model.width=16", "steps=70", "eval_every=10", "micro_batch=2", "eval_batches=2")
    weighpoint.run("train", "examples/multitask.yaml", *small)
    lines = weighpoint.metrics("runs/multitask")
    for task in "prose", "c", "python":
        assert lines[-1][f"val_loss/{task}"] < lines[9][f"val_loss/{task}"]
    assert "model/TASK" in weighpoint.run("generate", "runs/multitask", "x", status=1).stderr
    weighpoint.run("generate", "runs/multitask/model/c", "static", "--max-tokens", 4)
