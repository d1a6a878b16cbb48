"""Real models, fetched by name, learn in a few steps and load back."""

import json
import shutil

import pytest
import torch
from transformers import AutoTokenizer, GenerationConfig

from tests.end_to_end.test_generate import GREEDY, greedy
from tests.services.worker.models.reference_models import load

ANIMALS = ["heron", "otter", "badger", "lynx", "marten", "stoat", "vole", "wren", "newt", "toad"]
JOB = [
    "data={text: train.jsonl, validation: held.jsonl}",
    "steps=4",
    "micro_batch=1",
    "step_every=1",
    "pipeline={schedule: sync, stages: 2}",
    "lr_schedule.type=constant",
    "clip_norm=0",
]


def sentence(animal):
    return f"Entry {animal}: status green, gate seven, keeper Q."


def write_documents(path, animals):
    path.write_text("".join(json.dumps({"text": sentence(each)}) + "\n" for each in animals))


@torch.no_grad()
def held_out_loss(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokens = torch.tensor([[*tokenizer(sentence(ANIMALS[-1])).input_ids, tokenizer.eos_token_id]])
    return load(folder)(tokens, labels=tokens).loss.item()


@pytest.mark.parametrize(
    "name, keys",
    [
        ("distilbert/distilgpt2", ["optimizer.lr=1e-4", "pipeline.stages=4"]),
        (
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            ["optimizer.lr=2e-3", "lora={rank: 8, alpha: 16, targets: all-linear}"],
        ),
    ],
)
def test_fine_tuning_lowers_the_held_out_loss(weighpoint, name, keys):
    write_documents(weighpoint.folder / "train.jsonl", ANIMALS[:-1])
    write_documents(weighpoint.folder / "held.jsonl", ANIMALS[-1:])
    job = weighpoint.start("train", "job.yaml", f"model={{path: {name}, context: 32}}", *JOB, *keys)
    errors = job.communicate(timeout=600)[1]
    assert job.returncode == 0, errors
    result = weighpoint.folder / "run/model"
    loss = weighpoint.metrics()[-1]["val_loss"]
    assert loss == pytest.approx(held_out_loss(result), rel=1e-3)
    assert loss < held_out_loss(name) - 1

    templates = [AutoTokenizer.from_pretrained(each).chat_template for each in (result, name)]
    assert templates[0] == templates[1]
    assert GenerationConfig.from_pretrained(result) == GenerationConfig.from_pretrained(name)
    tokenizer = AutoTokenizer.from_pretrained(result)
    expected = greedy(load(result), tokenizer("Entry mole:").input_ids, 6)
    written = weighpoint.run("generate", "run", "Entry mole:", *GREEDY, "--max-tokens=6")
    assert written.stdout == tokenizer.decode(expected, skip_special_tokens=True) + "\n"
    shutil.rmtree(weighpoint.folder / "run")
