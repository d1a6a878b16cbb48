"""examples/tasks, beside the same tasks unsplit.

The larger models keep their tokenizers and their form, but are narrow and random unless the tests
are run with --pretrained.
"""

import math
import statistics

import pytest
import torch
import transformers
import yaml
from safetensors.torch import load_file

from tests.end_to_end.conftest import ROOT
from tests.services.hosted import reference
from weighpoint.torch.pipeline import Outcome
from weighpoint.torch.pipeline._task import find_function
from weighpoint.torch.pipeline._workload import Recipe

EXAMPLES = ROOT / "examples/tasks"
SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"
STSB = {part: f"runs/samples/stsb.{part}.jsonl" for part in ("train", "validation")}
STEPS, MICRO_BATCH, STEP_EVERY = 2, 3, 2


def example(name, attribute):
    return find_function(f"{EXAMPLES}/{name}.py:{attribute}")


@pytest.fixture(autouse=True)
def samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example("samples", "write")(tmp_path / "runs/samples")
    (tmp_path / "runs/samples/text.txt").write_text("The door is red. The boat is blue. " * 20)


@pytest.fixture
def narrowed(request, tmp_path):
    """Gives the arguments that put a small model in place of an example's own."""

    def narrow(name, kind, has_tokenizer=True, **sizes):
        if request.config.getoption("--pretrained"):
            return {}
        source, folder = settings_of(name)["model"]["args"]["model"], tmp_path / "narrow"
        torch.manual_seed(0)
        kind(kind.config_class.from_pretrained(source, **sizes)).save_pretrained(folder)
        if has_tokenizer:
            transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folder)
        return {"model": str(folder)}

    return narrow


def settings_of(name):
    return yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text())


def check_example(job, name, arguments, stages=2):
    """Returns the last line of the metrics, and the task with the unsplit model's result."""
    settings = settings_of(name)
    arguments = settings["model"]["args"] | arguments
    task = Recipe(example(name, "task"), arguments).build()
    first = {name: each.clone() for name, each in task.model.state_dict().items()}
    words = [f"model.args.{key}={value}" for key, value in arguments.items()]
    options = settings["optimizer"]
    if options.pop("type") == "adafactor":
        optimizer = transformers.Adafactor(task.model.parameters(), **options)
    else:  # Adam would blow up the rounding errors of gradients that should be 0
        optimizer = torch.optim.SGD(task.model.parameters(), lr=0.01)
        words.append("optimizer={type: sgd, lr: 0.01}")
    job.start(
        str(EXAMPLES / f"{name}.yaml"), f"model.task={ROOT / settings['model']['task']}", *words,
        f"steps={STEPS}", f"micro_batch={MICRO_BATCH}", f"step_every={STEP_EVERY}",
        "pipeline.schedule=sync", stages=stages,
    )  # fmt: skip
    losses, val_loss = reference.train_sync(task, optimizer, STEPS, MICRO_BATCH, STEP_EVERY)
    job.finish()

    lines = job.metrics()
    assert [line["loss"] for line in lines] == pytest.approx(losses, rel=1e-4)
    assert lines[-1]["val_loss"] == pytest.approx(val_loss, rel=1e-3)
    if hasattr(task.model, "from_pretrained"):
        found = task.model.from_pretrained("run/model").state_dict()
    else:
        found = load_file("run/model/model.safetensors")
    error = change = 0
    for key, expected in task.model.state_dict().items():
        if expected.is_floating_point():
            error += (found[key] - expected).square().sum()
            change += (first[key] - expected).square().sum()
    assert error.sqrt() < 2e-3 * change.sqrt()
    return lines[-1], task


def predictions(task):
    """Of the unsplit model, one example at a time, and the labels."""
    with torch.no_grad():
        batches = [task.collate([each]) for each in task.validation]
        return [(task.model(**batch).logits[0], batch["labels"].item()) for batch in batches]


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def test_distilgpt2(job, narrowed):
    model = narrowed("causal_lm", transformers.GPT2LMHeadModel, n_embd=12, n_layer=2, n_head=2)
    line, _ = check_example(job, "causal_lm", model | {"length": 8})
    assert line["val_perplexity"] == pytest.approx(math.exp(line["val_loss"]), rel=1e-5)
    assert transformers.AutoTokenizer.from_pretrained("run/model")("The").input_ids == [464]
    job.program.run("export", "run", "copy", "--service", job.address)
    copy, own = map(transformers.AutoModelForCausalLM.from_pretrained, ("copy", "run/model"))
    torch.testing.assert_close(copy.state_dict(), own.state_dict(), rtol=0, atol=0)


def test_t5_with_adafactor(job, narrowed):
    sizes = dict(d_model=12, d_kv=4, d_ff=24, num_heads=2, num_layers=2, num_decoder_layers=2)
    model = narrowed("t5", transformers.T5ForConditionalGeneration, **sizes)
    check_example(job, "t5", model, stages=3)


def test_bert_classifies(job):
    line, task = check_example(job, "glue", {"model": SMALL_BERT})
    pairs = [(int(logits.argmax()), label) for logits, label in predictions(task)]
    assert line["val_accuracy"] == pytest.approx(statistics.mean(a == b for a, b in pairs))
    assert "val_f1" in line


def test_bert_regresses(job):
    line, task = check_example(job, "glue", {"model": SMALL_BERT, "name": "stsb", **STSB})
    found, wanted = zip(
        *((float(logits), label) for logits, label in predictions(task)), strict=True
    )
    assert line["val_pearson"] == pytest.approx(statistics.correlation(found, wanted), abs=1e-3)
    ranked = statistics.correlation(found, wanted, method="ranked")
    assert line["val_spearman"] == pytest.approx(ranked, abs=0.02)


def test_bert_finds_spans(job):
    line, _ = check_example(job, "squad", {"model": SMALL_BERT, "length": 24})
    assert 0 <= line["val_exact_match"] <= line["val_f1"] <= 100


def test_resnet(job, narrowed):
    sizes = dict(embedding_size=8, hidden_sizes=[8, 8, 16, 16], depths=[2, 1, 1, 1])
    model = narrowed("images", transformers.ResNetForImageClassification, False, **sizes)
    line, task = check_example(job, "images", model | {"size": 64}, stages=3)
    right = [int(logits.argmax()) == label for logits, label in predictions(task)]
    assert line["val_accuracy"] == pytest.approx(statistics.mean(right))


def test_binary_prediction(job):
    line, task = check_example(job, "binary", {})
    right = [bool(task.model(x) > 0) == bool(label) for x, label in task.validation]
    assert line["val_accuracy"] == pytest.approx(statistics.mean(right))


def test_glue_metrics_by_hand():
    found, wanted = torch.tensor([[1, 1, 1, 1, 0, 0, 0, 0, 0], [1, 1, 1, 0, 1, 1, 0, 0, 0]])
    assert example("glue", "f1")(found, wanted) == pytest.approx(2 * 3 / (2 * 3 + 1 + 2))
    matthews = (3 * 3 - 1 * 2) / math.sqrt(4 * 5 * 4 * 5)
    assert example("glue", "matthews")(found, wanted) == pytest.approx(matthews)


def test_squad_metrics_by_hand(tmp_path):
    context = "Filler words come first, and more of them. Then comes the old bicycle, in red."
    record = f'{{"question": "What?", "context": "{context}", "answers": %s}}\n'
    answers = '{"text": ["the old bicycle", "bicycle"], "answer_start": [54, 62]}'
    (tmp_path / "two.jsonl").write_text(2 * (record % answers))
    task = example("squad", "task")(SMALL_BERT, "two.jsonl", "two.jsonl", length=15)
    outcomes = []
    for window in task.validation:
        first, last = (window["inputs"][f"{end}_positions"] for end in ("start", "end"))
        logits = torch.zeros(2, 1, 15)
        if first:  # the second answer runs on to "in"
            logits[0, 0, first] = logits[1, 0, last + 2 * window["record"]] = 1
        outcomes.append(Outcome(None, outputs=tuple(logits)))
    assert len(outcomes) > 2
    assert task.metrics(outcomes) == pytest.approx({"exact_match": 50, "f1": (100 + 80) / 2})
