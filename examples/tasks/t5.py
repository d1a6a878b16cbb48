"""Text to text, from records with a "source" and a "target"."""

from typing import Any

from records import read_records
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from weighpoint.torch.pipeline import Outcome, Task

IGNORED = -100


def loss(model: Any, batch: Any) -> Outcome:
    return Outcome(model(**batch, use_cache=False).loss, weight=(batch.labels != IGNORED).sum())


def task(model: str, train: str, validation: str, length: int = 512) -> Task:
    tokenizer = AutoTokenizer.from_pretrained(model)

    def collate(records: list[dict[str, str]]) -> Any:
        batch = tokenizer(
            [record["source"] for record in records],
            text_target=[record["target"] for record in records],
            padding=True,
            truncation=True,
            max_length=length,
            return_tensors="pt",
        )
        batch.labels[batch.labels == tokenizer.pad_token_id] = IGNORED
        return batch

    return Task(
        AutoModelForSeq2SeqLM.from_pretrained(model),
        train=read_records(train),
        validation=read_records(validation),
        collate=collate,
        loss=loss,
        save_with=(tokenizer,),
    )
