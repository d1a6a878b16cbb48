"""GLUE's classification and regression, from records with a task's texts and a "label"."""

from collections.abc import Callable
from typing import Any

import torch
from records import read_records
from torch import Tensor
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from weighpoint.torch.pipeline import Outcome, Task


def accuracy(found: Tensor, wanted: Tensor) -> float:
    return float((found == wanted).double().mean())


def f1(found: Tensor, wanted: Tensor) -> float:
    return float(2 * (found * wanted).sum() / (found.sum() + wanted.sum()).clamp(min=1))


def pearson(found: Tensor, wanted: Tensor) -> float:
    return float(torch.stack([found.double(), wanted.double()]).corrcoef()[0, 1].nan_to_num())


def matthews(found: Tensor, wanted: Tensor) -> float:
    return pearson(found, wanted)  # which it is, for two classes


def spearman(found: Tensor, wanted: Tensor) -> float:
    def ranks(values: Tensor) -> Tensor:  # equal values share the mean of their ranks
        order = values.sort().values
        return torch.searchsorted(order, values) + torch.searchsorted(order, values, right=True)

    return pearson(ranks(found), ranks(wanted))


# The fields with text, the number of outputs, and the metrics.
TASKS: dict[str, tuple[list[str], int, list[Callable[[Tensor, Tensor], float]]]] = {
    "cola": (["sentence"], 2, [matthews]),
    "sst2": (["sentence"], 2, [accuracy]),
    "mrpc": (["sentence1", "sentence2"], 2, [accuracy, f1]),
    "qqp": (["question1", "question2"], 2, [accuracy, f1]),
    "stsb": (["sentence1", "sentence2"], 1, [pearson, spearman]),
    "mnli": (["premise", "hypothesis"], 3, [accuracy]),
    "qnli": (["question", "sentence"], 2, [accuracy]),
    "rte": (["sentence1", "sentence2"], 2, [accuracy]),
    "wnli": (["sentence1", "sentence2"], 2, [accuracy]),
}


def task(model: str, name: str, train: str, validation: str, length: int = 128) -> Task:
    fields, outputs, measures = TASKS[name]
    tokenizer = AutoTokenizer.from_pretrained(model)

    def collate(records: list[dict[str, Any]]) -> Any:
        texts = [[record[field] for record in records] for field in fields]
        batch = tokenizer(
            *texts, padding=True, truncation=True, max_length=length, return_tensors="pt"
        )
        labels = torch.tensor([record["label"] for record in records])
        return {**batch, "labels": labels.float() if outputs == 1 else labels}

    def loss(model: Any, batch: Any) -> Outcome:
        result = model(**batch)
        found = result.logits[:, 0] if outputs == 1 else result.logits.argmax(-1)
        return Outcome(result.loss, outputs=(found, batch["labels"]))

    def metrics(outcomes: list[Outcome]) -> dict[str, float]:
        found, wanted = (torch.cat([each.outputs[side] for each in outcomes]) for side in (0, 1))
        return {measure.__name__: measure(found, wanted) for measure in measures}

    return Task(
        AutoModelForSequenceClassification.from_pretrained(model, num_labels=outputs),
        train=read_records(train),
        validation=read_records(validation),
        collate=collate,
        loss=loss,
        metrics=metrics,
        save_with=(tokenizer,),
    )
