"""Greedy text from a pretrained model, beside `generate` of transformers on the same cores.

Times include the prompt and not the loading. The two sides take turns, and the median counts.
"""

import argparse
import re
import statistics
import subprocess
import time
from typing import Any

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.benchmarks import report

PROMPT = "Here is a long and detailed history of the printing press, from its invention onwards."
TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def product_rate(folder: str, precision: str, tokens: int) -> float:
    options = ["--temperature=0", "--device=cpu", f"--precision={precision}"]
    command = ["weighpoint", "generate", folder, PROMPT, *options, f"--max-tokens={tokens}"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    found = re.search(r"in ([\d.]+) s, and wrote (\d+) at ([\d.]+) a second", log)
    assert found, log
    prompt_seconds, count, rate = map(float, found.groups())
    return count / (prompt_seconds + (count - 1) / rate)


def peer_rate(model: Any, prompt: Any, tokens: int) -> float:
    start = time.perf_counter()
    with torch.inference_mode():
        text = model.generate(**prompt, max_new_tokens=tokens, do_sample=False, pad_token_id=0)
    return float(text.shape[1] - prompt.input_ids.shape[1]) / (time.perf_counter() - start)


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="./run bench generation", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args(arguments)
    folder = snapshot_download(options.model, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    prompt = AutoTokenizer.from_pretrained(folder)(PROMPT, return_tensors="pt")
    torch.set_num_threads(report.processors())
    for precision, dtype in TYPES.items():
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
        peer_rate(model, prompt, 4)
        rates = [
            (
                product_rate(folder, precision, options.tokens),
                peer_rate(model, prompt, options.tokens),
            )
            for _ in range(options.repeats)
        ]
        ours, theirs = map(statistics.median, zip(*rates, strict=True))
        report.compare(
            f"{options.model}, {precision}, {options.tokens} tokens",
            report.Figure("Weighpoint", ours, "tokens/s"),
            report.Figure("transformers", theirs, "tokens/s"),
        )
