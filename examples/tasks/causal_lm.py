"""Language modelling on a text file, whose last tenth is held out. Reports perplexity."""

import math
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from weighpoint.torch.pipeline import Outcome, Task


def loss(model: Any, tokens: torch.Tensor) -> Outcome:
    mean = model(tokens, labels=tokens, use_cache=False).loss
    return Outcome(mean, weight=tokens[:, 1:].numel())


def perplexity(outcomes: list[Outcome]) -> dict[str, float]:
    total = sum(float(each.loss) * float(each.weight or 0) for each in outcomes)
    return {"perplexity": math.exp(total / sum(float(each.weight or 0) for each in outcomes))}


def task(model: str, text: str, length: int = 128) -> Task:
    tokenizer = AutoTokenizer.from_pretrained(model)
    ids = tokenizer(Path(text).read_text("utf-8-sig"), verbose=False).input_ids
    rows = torch.tensor(ids).unfold(0, length, length)
    held_out = max(len(rows) // 10, 1)
    return Task(
        AutoModelForCausalLM.from_pretrained(model),
        train=rows[:-held_out],
        validation=rows[-held_out:],
        loss=loss,
        metrics=perplexity,
        save_with=(tokenizer,),
    )
