"""Tasks for the tests of shared components and of bucketing: sentences of many lengths."""

import json
import random

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from weighpoint.torch.pipeline import Outcome, Task

WIDTH, PADDING = 8, -100


class Tagger(nn.Module):
    def __init__(self, words, dropout):
        super().__init__()
        self.table = nn.Embedding(words, WIDTH)
        self.body = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Dropout(dropout))
        self.head = nn.Linear(WIDTH, words)
        self.register_buffer("batches", torch.zeros(()))

    def forward(self, tokens):
        self.batches += self.training
        return self.head(self.body(self.table(tokens)))


def sentences(words, count, seed):
    draw = random.Random(seed)
    return [torch.tensor(draw.choices(range(words), k=draw.randint(1, 12))) for _ in range(count)]


def loss(model, tokens):
    targets = torch.where(tokens < 0, PADDING, tokens // 2).flatten()
    logits = model(tokens.clamp(min=0)).flatten(0, 1)
    return Outcome(cross_entropy(logits, targets), (targets >= 0).sum())


def collate(examples):
    return pad_sequence(examples, batch_first=True, padding_value=PADDING)


def tagging(words, dropout=0.0, shuffle=False):
    def metrics(outcomes):
        return {"tokens": sum(each.weight for each in outcomes)}

    train, held_out = sentences(words, 14, words), sentences(words, 5, 0)
    model = Tagger(words, dropout)
    return Task(model, train, loss, held_out, collate, metrics, shuffle=shuffle, length=len)


def pairs():
    """Each example is its number and two lengths. The batches are noted in seen.jsonl."""
    draw = random.Random(0)
    examples = [(number, draw.randint(1, 30), draw.randint(1, 30)) for number in range(300)]

    def note(model, batch):
        with open("seen.jsonl", "a") as file:
            print(json.dumps([model.training, batch.tolist()]), file=file)
        return model(batch.float()).square().mean()

    return Task(
        nn.Linear(3, 1), examples, note, examples[:40], torch.tensor, length=lambda each: each[1:]
    )
