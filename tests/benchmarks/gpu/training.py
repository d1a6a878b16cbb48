"""Whole jobs with their state offloaded, beside PyTorch with its optimizer on either side."""

import contextlib
import json
import os
import random
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import torch

from tests.benchmarks import report
from tests.benchmarks.gpu import models, peer
from tests.benchmarks.gpu.models import Shape
from tests.benchmarks.gpu.rig import Failure, Rig
from tests.benchmarks.gpu.timing import OutOfMemory, Span, Timing, time_training
from tests.benchmarks.report import Figure

# With the largest micro-batch that is tried.
MODELS = {
    "gpt2-124m": (Shape("gpt2", 12, 768, 12, 12, 3072, 50257), 32),
    "gpt2-1.5b": (Shape("gpt2", 48, 1600, 25, 25, 6400, 50257), 16),
    "llama-1b": (Shape("llama", 16, 2048, 32, 8, 8192, 128256), 16),
}
LLAMA_3B = Shape("llama", 28, 3072, 24, 8, 8192, 128256, context=4096)
CAP_BYTES = 12 * 10**9
# For each parameter, a little over what `weighpoint plan` gives: on the disk the first folder, two
# commits and the result; in RAM two states, the stashes, and a worker's weights and gradients.
DISK_BYTES, RAM_BYTES = 39, 44
SPAN, COMMITTING_SPAN, COMMIT_SECONDS = Span(3, 8), Span(3, 90, warm_up=2), 60


@dataclass(frozen=True)
class Work:
    rig: Rig
    shape: Shape
    tokens: int  # in a step
    micro_batch: int
    span: Span = SPAN

    @property
    def step_every(self) -> int:
        return self.tokens // (self.micro_batch * self.shape.context)


@dataclass(frozen=True)
class Outcome:
    name: str
    work: Work
    timing: Timing

    @property
    def speed(self) -> Figure:
        return Figure(self.name, self.work.tokens / self.timing.step_seconds, "tokens/s")


def toy(shape: Shape) -> Shape:
    return Shape(shape.family, 2, 32, 2, 2 if shape.family == "gpt2" else 1, 64, 257, context=8)


def prepare(rig: Rig, shape: Shape, tokens: int, micro_batch: int, span: Span = SPAN) -> Work:
    """Writes the model's folder and the text, which is bytes as frequent as a language's words."""
    micro_batch = min(rig.options.micro_batch or micro_batch, tokens // shape.context)
    work = Work(rig, shape, tokens, micro_batch, span)
    if rig.rehearses:
        work = Work(rig, toy(shape), 32, 2, Span(1, 0))
    shutil.rmtree(rig.folder / "model", ignore_errors=True)
    models.write_folder(work.shape, rig.torch_device, rig.folder / "model")
    torch.cuda.empty_cache()
    text = random.Random(0).choices(range(256), [1 / (1 + i) for i in range(256)], k=1 << 20)
    (rig.folder / "text").write_bytes(bytes(text))
    return work


def _time(work: Work, command: list[str], metrics: str) -> Timing:
    with tempfile.TemporaryDirectory(dir=work.rig.folder, ignore_cleanup_errors=True) as folder:
        return time_training(work.rig, command, Path(folder), metrics, work.span)


def time_product(work: Work, **keys: object) -> Timing:
    rig = work.rig
    job = {
        "out": "run",
        "model.path": rig.folder / "model",
        "model.context": work.shape.context,
        "data.text": rig.folder / "text",
        "data.format": "bytes",
        "steps": 10**6,
        "micro_batch": work.micro_batch,
        "step_every": work.step_every,
        "device": "cuda" if rig.has_cuda else "cpu",
        "precision": "bf16",
        "pipeline.stages": 1,
        "pipeline.schedule": "async",
        "pipeline.lag": "step",
        **{f"optimizer.{key}": value for key, value in peer.ADAMW.items()},
        **keys,
    }
    words = (f"{key}={value}" for key, value in job.items())
    (rig.folder / "job.yaml").write_text("lr_schedule: {type: constant}\n")
    return _time(
        work, [rig.program, "train", str(rig.folder / "job.yaml"), *words], "run/metrics.jsonl"
    )


def time_peer(work: Work, offloads: bool, compiles: bool) -> Timing:
    rig = work.rig
    compiler = ("aot_eager" if rig.rehearses else "inductor") if compiles else None
    sizes = work.micro_batch, work.step_every
    trial = peer.Trial(
        work.shape, str(rig.folder / "text"), *sizes, rig.torch_device, offloads, compiler
    )
    command = [sys.executable, "-m", peer.__name__, json.dumps(asdict(trial))]
    return _time(work, command, "metrics.jsonl")


def describe(outcome: Outcome) -> str:
    work, timing = outcome.work, outcome.timing
    peak = work.rig.peak_tflops
    flop = outcome.speed.value * work.shape.flop_per_token()
    facts = [
        str(outcome.speed),
        f"MFU {flop / peak / 1e12:.1%}" if peak else "MFU needs --peak-tflops",
        f"peak {timing.peak_bytes / 1e9:.1f} GB" if timing.peak_bytes else "memory not measured",
        "idle not measured" if timing.idle_share is None else f"idle {timing.idle_share:.1%}",
        f"{work.step_every} micro-batches of {work.micro_batch}",
        f"loss {timing.steps[0]['loss']:.2f} to {timing.steps[-1]['loss']:.2f}",
    ]
    return ", ".join(facts)


def fit(name: str, work: Work, time: Callable[[Work], Timing]) -> Outcome:
    """With the largest micro-batch that fits. It is printed at once, in case time runs out."""
    try:
        outcome = Outcome(name, work, time(work))
    except OutOfMemory:
        if work.micro_batch == 1:
            raise
        return fit(name, replace(work, micro_batch=work.micro_batch // 2), time)
    report.note(describe(outcome))
    return outcome


def fit_peer(work: Work, offloads: bool) -> tuple[Outcome, bool]:
    """And whether it was compiled, which takes a C compiler on the host."""
    place = "a fused AdamW on the " + ("CPU" if offloads else "GPU")
    time = partial(time_peer, offloads=offloads)
    try:
        return fit(f"PyTorch, compiled, with {place}", work, partial(time, compiles=True)), True
    except Failure as failure:
        if work.rig.rehearses or isinstance(failure, OutOfMemory):
            raise
        print(
            f"bench: compiled PyTorch failed, so its target is not judged: {failure}",
            file=sys.stderr,
        )
    return fit(f"PyTorch, NOT compiled, with {place}", work, partial(time, compiles=False)), False


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def compare_speed(rig: Rig, model: str, tokens: int) -> None:
    shape, micro_batch = MODELS[model]
    case = f"{model}, context {shape.context}, {tokens >> 10}k tokens a step"
    print(case, flush=True)
    work = prepare(rig, shape, tokens, micro_batch)
    product = fit("Weighpoint", work, time_product)
    idle = product.timing.idle_share
    if tokens == 1 << 19 and idle is not None:
        report.note(f"idle {idle:.1%} (target under 3%: {verdict(idle < 0.03)})")
    for offloads, target in (True, 2 if tokens == 1 << 16 else None), (False, 1):
        other, is_compiled = fit_peer(work, offloads)
        report.compare(case, product.speed, other.speed, target if is_compiled else None)


def compare_memory(rig: Rig) -> None:
    """Of jobs with next to no activations, less that of a toy model's job."""

    def measure(shape: Shape) -> tuple[int | None, dict[str, float]]:
        work = prepare(rig, replace(shape, context=8), 16, 1, Span(3, 2))
        peak = time_product(work).peak_bytes
        return peak, time_peer(work, offloads=False, compiles=False).steps[-1]

    overhead, toy_step = measure(toy(LLAMA_3B))
    for model, (shape, _) in MODELS.items():
        peak, step = measure(shape)
        others = {
            "as allocated": step["allocated_bytes"] - toy_step["allocated_bytes"],
            "without its bf16 weights": step["held_bytes"],
        }
        case = f"{model}, GPU memory for weights, gradients and state"
        for manner, size in others.items():
            other = Figure(f"PyTorch with AdamW on the GPU, {manner},", size / 1e9, "GB")
            if peak is None or overhead is None:
                print(f"{case}\n    Weighpoint not measured | {other}")
            else:
                report.compare(case, Figure("Weighpoint", (peak - overhead) / 1e9, "GB"), other, 2)


def host_bytes() -> int:
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [
        Path("/sys/fs/cgroup", name) for name in ("memory.max", "memory/memory.limit_in_bytes")
    ]
    texts = [path.read_text().strip() for path in limits if path.exists()]
    return min([machine, *(int(text) for text in texts if text.isdigit())])


def largest_llama(rig: Rig) -> Shape:
    """The 3B one, or as many of its layers as the host has room for."""
    most = min(host_bytes() / RAM_BYTES, shutil.disk_usage(rig.folder).free / DISK_BYTES)
    for layers in range(LLAMA_3B.layers, 0, -1):
        shape = replace(LLAMA_3B, layers=layers)
        if rig.rehearses or models.count_parameters(shape) <= most:
            return shape
    raise Failure(f"RAM and the disk at --scratch allow only {most / 1e9:.2f}B parameters")


@contextlib.contextmanager
def capped(rig: Rig) -> Iterator[None]:
    """This process takes all of the GPU's memory but CAP_BYTES."""
    free = 0 if rig.rehearses else torch.cuda.mem_get_info()[0]
    taken = torch.empty(max(free - CAP_BYTES, 0), dtype=torch.uint8, device=rig.torch_device)
    try:
        yield
    finally:
        del taken
        torch.cuda.empty_cache()


def compare_capped(rig: Rig, tokens: int) -> None:
    shape = largest_llama(rig)
    case = (
        f"Llama of {models.count_parameters(shape) / 1e9:.2f}B in {shape.layers} layers, context"
        f" {shape.context}, {tokens >> 10}k tokens a step, a commit every {COMMIT_SECONDS} s"
    )
    print(case, flush=True)
    work = prepare(rig, shape, tokens, 4, COMMITTING_SPAN)
    time = partial(time_product, commit_seconds=COMMIT_SECONDS)
    with capped(rig):
        try:
            single = replace(work, micro_batch=1, tokens=work.shape.context, span=Span(1, 0))
            time_peer(single, offloads=False, compiles=False)
            report.note("PyTorch with AdamW on the GPU fits in 12 GB too")
        except OutOfMemory:
            report.note("PyTorch with AdamW on the GPU runs out of memory in 12 GB")
        keys = {"model.stream": "true", "gpu_memory_gib": CAP_BYTES / 2**30}
        small = fit("in 12 GB", work, partial(time, **keys))
    report.compare(case, small.speed, fit("uncapped", work, time).speed, 0.7)
