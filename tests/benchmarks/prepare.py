"""`weighpoint prepare`, from its start to its exit, beside the tokenizer's own limit.

The limit is the time that `tokenizers` takes, with all cores, for the same text when it is in
memory already, cut into pieces and with the template applied. Conversations are also set
beside that time with the tokens' offsets, from which transformers finds the answers. The text is
this repository's documentation, repeated.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from tests.benchmarks import report
from weighpoint_prepare.hub import fetch
from weighpoint_prepare.tokenizer import ModelTokenizer

ROOT = Path(__file__).resolve().parents[2]
BATCH_CHARACTERS = 1 << 20


def time_prepare(model: Path, path: Path) -> tuple[float, float]:
    """Seconds, and the most megabytes in one of its processes."""
    words = ["weighpoint", "prepare", f"model.path={model}", f"data.text={path}"]
    environment = {**os.environ, "WEIGHPOINT_CACHE": str(path.parent / "cache")}
    start = time.perf_counter()
    process = subprocess.Popen(words, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1e3


def measure(
    model: Path, name: str, content: str, megabytes: float
) -> tuple[int, float, float, str]:
    repeats = max(1, round(megabytes * 1e6 / len(content)))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        with path.open("w") as file:
            file.writelines([content] * repeats)
        size = path.stat().st_size / 1e6
        seconds, peak = time_prepare(model, path)
        again = time_prepare(model, path)[0]
    remark = f"{size:.0f} MB; peak memory {peak:.0f} MB; from the cache in {again:.2f} s"
    return repeats, size, seconds, remark


def time_limit(tokenizer: ModelTokenizer, texts: list[str], repeats: int, offsets: bool) -> float:
    backend = tokenizer.backend
    encode = backend.encode_batch if offsets else backend.encode_batch_fast
    copies = max(1, BATCH_CHARACTERS // sum(map(len, texts)))
    start = time.perf_counter()
    for done in range(0, repeats, copies):
        encode(texts * min(copies, repeats - done), add_special_tokens=False)
    return time.perf_counter() - start


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="./run bench prepare", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--megabytes", type=float, default=40)
    options = parser.parse_args(arguments)
    model = Path(options.model)
    model = model if model.is_dir() else fetch(options.model, None, weights=False)
    tokenizer = ModelTokenizer(str(model))
    prose = "".join(path.read_text() for path in sorted(ROOT.glob("docs/*.md")))
    parts = [part + "\n\n" for part in prose.split("\n\n") if "<|" not in part]
    roles = ("user", "assistant", "user", "assistant")
    chats = [
        [{"role": role, "content": part} for role, part in zip(roles, parts[i:], strict=False)]
        for i in range(0, len(parts) - 3, 4)
    ]
    rendered = [tokenizer.template.with_answers(chat, None, [])[0] for chat in chats]
    cases = {
        "text.txt": ("".join(parts), parts),
        "chat.jsonl": ("".join(json.dumps({"messages": chat}) + "\n" for chat in chats), rendered),
    }
    # All runs of `prepare` come first, since a child's peak memory counts from this process's.
    results = {name: measure(model, name, cases[name][0], options.megabytes) for name in cases}
    for name, (repeats, size, seconds, remark) in results.items():
        texts = cases[name][1]
        ours = report.Figure("prepare", size / seconds, "MB/s")
        for offsets in (False, True) if texts is rendered else (False,):
            peer = "the tokenizer with offsets" if offsets else "the tokenizer alone"
            limit = time_limit(tokenizer, texts, repeats, offsets)
            report.compare(name, ours, report.Figure(peer, size / limit, "MB/s"))
        report.note(remark)
