"""The plain loop of transformers with fused AdamW, which fine_tuning.py starts.

Its one argument is a Trial as JSON. It prints each step's seconds and loss as JSON.
"""

import itertools
import json
import sys
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.benchmarks.fine_tuning import Trial


def train(trial: Trial) -> list[dict[str, float]]:
    dtype = torch.bfloat16 if trial.mode == "bf16 weights" else torch.float32
    model = AutoModelForCausalLM.from_pretrained(trial.model, dtype=dtype).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=trial.lr, fused=True)
    text = Path(trial.text).read_text()
    tokens = torch.tensor(AutoTokenizer.from_pretrained(trial.model)(text, verbose=False).input_ids)
    batches = itertools.cycle(
        tokens.unfold(0, trial.context, trial.context).split(trial.micro_batch)
    )
    steps = []
    for _ in range(trial.steps):
        start, total = time.perf_counter(), 0.0
        for _ in range(trial.step_every):
            batch = next(batches)
            with torch.autocast("cpu", torch.bfloat16, enabled=trial.mode == "bf16 autocast"):
                loss = model(batch, labels=batch, use_cache=False).loss / trial.step_every
            loss.backward()
            total += loss.item()
        optimizer.step()
        optimizer.zero_grad()
        steps.append({"seconds": time.perf_counter() - start, "loss": total})
    return steps


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    print(json.dumps(train(Trial(**json.loads(sys.argv[1])))))
