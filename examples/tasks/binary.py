"""Binary prediction with a plain PyTorch model, from records with "features" and a "label"."""

import torch
from records import read_records
from torch import Tensor, nn

from weighpoint.torch.pipeline import Outcome, Task


def read(path: str) -> list[tuple[Tensor, Tensor]]:
    return [
        (torch.tensor(record["features"]).float(), torch.tensor(float(record["label"])))
        for record in read_records(path)
    ]


def loss(model: nn.Module, batch: list[Tensor]) -> Outcome:
    features, labels = batch
    logits = model(features)[:, 0]
    mean = nn.functional.binary_cross_entropy_with_logits(logits, labels)
    return Outcome(mean, outputs=(logits > 0) == labels.bool())


def accuracy(outcomes: list[Outcome]) -> dict[str, float]:
    return {"accuracy": float(torch.cat([each.outputs for each in outcomes]).double().mean())}


def task(train: str, validation: str, width: int = 64) -> Task:
    examples = read(train)
    model = nn.Sequential(
        nn.Linear(len(examples[0][0]), width),
        nn.ReLU(),
        nn.Dropout(0.1),
        nn.Linear(width, width),
        nn.ReLU(),
        nn.Linear(width, 1),
    )
    return Task(model, examples, loss, validation=read(validation), metrics=accuracy)
