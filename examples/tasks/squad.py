"""Answers as spans, from SQuAD 1.1's records: "question", "context" and "answers".

A long context is cut into overlapping windows, and a question's answer is the best of any window.
"""

import re
import string
from collections import Counter
from typing import Any

import torch
from records import read_records
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

from weighpoint.torch.pipeline import Outcome, Task

MAX_ANSWER_TOKENS = 30


def words(text: str) -> list[str]:
    """As SQuAD compares answers: without case, punctuation and articles."""
    bare = text.lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(a|an|the)\b", " ", bare).split()


def overlap(found: list[str], wanted: list[str]) -> float:
    common = (Counter(found) & Counter(wanted)).total()
    return 2 * common / (len(found) + len(wanted)) if common else 0.0


def windows(records: list[dict[str, Any]], tokenizer: Any, length: int) -> list[dict[str, Any]]:
    made = []
    for number, record in enumerate(records):
        parts = tokenizer(
            record["question"].strip(),
            record["context"],
            truncation="only_second",
            max_length=length,
            stride=length // 3,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )
        start = record["answers"]["answer_start"][0]
        for part, offsets in enumerate(parts.offset_mapping):
            first = parts.char_to_token(part, start, 1)
            last = parts.char_to_token(part, start + len(record["answers"]["text"][0]) - 1, 1)
            inputs = {name: parts[name][part] for name in tokenizer.model_input_names}
            # A window without the whole answer points at its first token.
            inputs["start_positions"], inputs["end_positions"] = (
                (first, last) if first and last else (0, 0)
            )
            spans = {
                at: offsets[at] for at, side in enumerate(parts.sequence_ids(part)) if side == 1
            }
            made.append({"record": number, "inputs": inputs, "spans": spans})
    return made


def best_span(window: dict[str, Any], starts: Any, ends: Any) -> tuple[float, int, int]:
    """Its score, and where it begins and ends in the context."""
    tokens = list(window["spans"])
    scores = starts[tokens, None] + ends[None, tokens]
    allowed = torch.ones_like(scores, dtype=torch.bool).triu().tril(MAX_ANSWER_TOKENS - 1)
    first, last = divmod(int(scores.masked_fill(~allowed, -torch.inf).argmax()), len(tokens))
    spans = window["spans"]
    return float(scores[first, last]), spans[tokens[first]][0], spans[tokens[last]][1]


def loss(model: Any, batch: Any) -> Outcome:
    result = model(**batch)
    return Outcome(result.loss, outputs=(result.start_logits, result.end_logits))


def task(model: str, train: str, validation: str, length: int = 384) -> Task:
    tokenizer = AutoTokenizer.from_pretrained(model)
    questions = read_records(validation)
    held_out = windows(questions, tokenizer, length)

    def metrics(outcomes: list[Outcome]) -> dict[str, float]:
        logits = (row for each in outcomes for row in zip(*each.outputs, strict=True))
        candidates: dict[int, list[tuple[float, int, int]]] = {}
        for window, (starts, ends) in zip(held_out, logits, strict=False):
            candidates.setdefault(window["record"], []).append(best_span(window, starts, ends))
        exact = f1 = 0.0
        for number, spans in candidates.items():
            _, start, end = max(spans)
            found = words(questions[number]["context"][start:end])
            answers = [words(text) for text in questions[number]["answers"]["text"]]
            exact += found in answers
            f1 += max(overlap(found, answer) for answer in answers)
        return {"exact_match": 100 * exact / len(candidates), "f1": 100 * f1 / len(candidates)}

    return Task(
        AutoModelForQuestionAnswering.from_pretrained(model),
        train=windows(read_records(train), tokenizer, length),
        validation=held_out,
        collate=lambda some: tokenizer.pad([each["inputs"] for each in some], return_tensors="pt"),
        loss=loss,
        metrics=metrics,
        save_with=(tokenizer,),
    )
