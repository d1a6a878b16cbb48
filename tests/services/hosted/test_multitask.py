"""PyTorch models that share components, and bucketing."""

import json

import pytest
import torch
from safetensors.torch import load_file

from tests.end_to_end.multitask_reference import Reference, losses_in, outcome
from tests.end_to_end.ranks import last_step
from tests.monitoring.scraping import await_page, free_port
from tests.services.hosted import languages
from tests.services.hosted.conftest import SETTINGS
from weighpoint import Invalid
from weighpoint.torch.pipeline._task import build
from weighpoint.torch.pipeline._tasks import Tasks
from weighpoint.torch.pipeline._workload import Recipe


def task(words, table, head, **keys):
    components = {table: "table", "body": "body", head: ["head.weight", "head.bias"]}
    return {"args": {"words": words}, "components": components, **keys}


TASKS = {
    "c": task(9, "nine", "c_head", rank=1),
    "a": task(7, "seven", "a_head"),
    "b": task(9, "nine", "b_head", weight=2, first_step=3),
}


def start(job, *words):
    shape = [f"model.task={languages.__name__}:tagging", f"tasks={json.dumps(TASKS)}"]
    job.start_ranks(2, *SETTINGS, *shape, "micro_batch=3", "step_every=2", *words)


def test_a_rank_beside_torch_has_metrics(job, weighpoint):
    address = f"127.0.0.1:{free_port()}"
    shape = f"model.task={languages.__name__}:tagging", f"tasks={json.dumps({'a': TASKS['a']})}"
    job.start_ranks(1, *SETTINGS, *shape, "steps=1e8", f"--metrics={address}")
    weighpoint.wait_until(lambda: last_step(weighpoint) > 0)
    page = await_page(weighpoint, f"http://{address}/metrics", lambda now: now("worker_step") > 0)
    page.check("job", but=["job_tokens_total", "job_validation"])
    assert page("job_task_loss", task="a") == pytest.approx(page("job_loss"))
    assert page("job_examples_total") > 0


def test_three_tasks_on_two_ranks_equal_one_process(job):
    start(job, *Reference.KEYS, "steps=12")
    job.finish()

    tasks, modules = {}, {}
    for seed, (name, keys) in enumerate(sorted(TASKS.items())):
        tasks[name] = build(languages.tagging, keys["args"], seed)
        model = tasks[name].model
        for component, part in zip(keys["components"], ("table", "body", "head"), strict=True):
            setattr(model, part, modules.setdefault(component, getattr(model, part)))

    def loss_of(name, turn):
        firsts = [3 * (number % 5) for number in (2 * turn, 2 * turn + 1)]
        examples = [each for first in firsts for each in tasks[name].train[first : first + 3]]
        return tasks[name].run(languages.collate(examples)).loss

    components = {name: list(module.parameters()) for name, module in modules.items()}
    reference = Reference(TASKS, components, loss_of)
    for step, line in enumerate(job.metrics(), 1):
        assert losses_in(line) == pytest.approx(reference.step(step), rel=1e-5)
    assert step == 12
    for name, each in tasks.items():
        each.model.eval()
        held_out = each.run(languages.collate(each.validation))
        assert line[f"val_loss/{name}"] == pytest.approx(held_out.loss.item(), rel=1e-5)
        assert line[f"val_tokens/{name}"] == held_out.weight
        found = load_file(job.folder / f"run/model/{name}/model.safetensors")
        assert found.pop("batches") == 2 * reference.turns[name]
        torch.testing.assert_close(found, dict(each.model.named_parameters()))


def test_a_killed_run_with_buckets_and_dropout_ends_with_the_same_bits(job):
    words = ("model.args={dropout: 0.2, shuffle: true}", "bucketing={tokens: 30, batches: 2}")
    words += ("commit_every=3", "eval_every=5", "optimizer.type=muon")
    start(job, *words, "steps=1e8")
    for rank in 1, 0:
        goal = last_step(job) + 20
        job.program.wait_until(lambda goal=goal: last_step(job) >= goal)
        job.restart(rank)
    goal = last_step(job) + 20
    job.program.wait_until(lambda: last_step(job) >= goal)
    job.stop()
    steps = f"steps={last_step(job) + 4}"
    for out in "run", "undisturbed":
        start(job, *words, steps, f"out={out}")
        job.finish()
    assert outcome(job) == outcome(job, "undisturbed")


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        (
            {"components": {"all": "table"}},
            "'body.0.weight' must be in one component, but is in no",
        ),
        ({"components": {"all": "", "more": "head"}}, "but is in all and more"),
        ({"components": {"all": "tab"}}, "no trainable parameter in 'tab'"),
        ({"args": {"words": 8}}, "'nine' has other parameters than in 'b'"),
    ],
)
def test_components_must_cover_each_model_and_agree(changed, cause):
    with pytest.raises(Invalid, match=f"tasks.c: .*{cause}"):
        Tasks(Recipe(languages.tagging), TASKS | {"c": TASKS["c"] | changed}, 0)


def test_pairs_are_bucketed_by_their_longer_side(job):
    words = (f"model.task={languages.__name__}:pairs", "bucketing={tokens: 100, batches: 20}")
    job.train(*words, "epochs=2", "eval_every=0", "optimizer.lr=1e-6", stages=1)
    lines = [json.loads(line) for line in (job.folder / "seen.jsonl").read_text().splitlines()]
    lines = lines[3:]  # the model is looked at first
    trained = [batch for is_training, batch in lines if is_training]
    epochs = trained[: len(trained) // 2], trained[len(trained) // 2 :]
    for epoch in epochs:
        assert sorted(number for batch in epoch for number, *_ in batch) == list(range(300))
    assert epochs[0] != epochs[1]

    def padded(batch):
        return len(batch) * max(max(sides) for _, *sides in batch)

    assert max(padded(batch) for _, batch in lines) <= 100
    real = sum(max(sides) for batch in trained for _, *sides in batch)
    assert real > 0.95 * sum(map(padded, trained))
    held_out = [number for is_training, batch in lines if not is_training for number, *_ in batch]
    assert held_out == list(range(40))
