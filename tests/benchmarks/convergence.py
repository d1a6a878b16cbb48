"""The validation loss of `async` with 8 stages and its defaults, beside `sync` at equal tokens.

Both get the same batches and the same rate schedule, at the rate with which `sync` does best. The
other methods run on one seed. Runs repeat to the bit, so `--cache` may keep their results.
"""

import argparse
import hashlib
import json
import math
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from tests.benchmarks import report

STAGES = 8
SEEDS = (11, 12, 13)
TARGET = 0.01
PRETRAINED = "openai-community/gpt2"

Job = dict[str, object]


@dataclass(frozen=True)
class Case:
    job: Job
    rates: tuple[float, ...]  # to try for `sync`
    sequences: int  # of a step
    held_out_sequences: int
    tuning_seeds: tuple[int, ...] = SEEDS[:1]


@dataclass(frozen=True)
class Method:
    pipeline: str  # YAML
    step_every: int = STAGES


# Its result does not depend on the stages, or on how a step's batch is cut.
SYNC = Method("schedule: sync, stages: 1", step_every=1)
ASYNC = f"schedule: async, stages: {STAGES}"
DEFAULTS = Method(ASYNC)
METHODS = {
    "linear, look-ahead, 200 drained (the defaults)": DEFAULTS,
    "linear, look-ahead, 100 drained": Method(f"{ASYNC}, flush_first: 100"),
    "linear, nag, 100 drained": Method(f"{ASYNC}, nag: true, flush_first: 100"),
    "linear": Method(f"{ASYNC}, predict: linear"),
    "no prediction": Method(f"{ASYNC}, predict: none"),
    "PipeDream": Method(f"{ASYNC}, lag: 0, predict: none", step_every=1),
    "the defaults, K = 4": Method(ASYNC, step_every=4),
    "msnag, gap-aware": Method(f"{ASYNC}, predict: msnag, gap_aware: true"),
    "PipeDream-2BW": Method(f"{ASYNC}, lag: step, predict: none"),
    "linear, 200 drained": Method(f"{ASYNC}, look_ahead: false"),
}


@dataclass(frozen=True)
class Outcome:
    val_loss: float
    losses: list[float]


def from_scratch(optimizer: str, width: int, steps: int) -> Case:
    job: Job = {
        "model": f"{{layers: {STAGES}, width: {width}, heads: {width // 16}, context: {width}}}",
        "steps": steps,
        "optimizer": "{type: adamw, betas: [0.9, 0.99]}"
        if optimizer == "adamw"
        else "{type: muon}",
        "lr_schedule": "{type: cosine, warmup_steps: 100}",
    }
    # Just above its best rate, AdamW does well on some seeds and stalls on others.
    seeds = SEEDS if optimizer == "adamw" else SEEDS[:1]
    return Case(job, (5e-3, 1e-2, 2e-2), 16, held_out_sequences=1024, tuning_seeds=seeds)


def fine_tuning(model: str, steps: int) -> Case:
    job: Job = {
        "model.path": model,
        "model.context": 16,
        "steps": steps,
        "lr_schedule": f"{{type: linear, warmup_steps: {steps // 10}}}",
    }
    return Case(job, (3e-5, 1e-4, 3e-4), sequences=8, held_out_sequences=64)


def train(job: Job) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        words = [f"{key}={value}" for key, value in job.items()]
        out, empty = Path(folder) / "run", Path(folder) / "job.yaml"
        empty.write_text("{}")  # with no file, the built-in job would add settings of its own
        command = ["weighpoint", "train", str(empty), f"out={out}", *words]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            sys.exit(f"bench: weighpoint train failed:\n{result.stderr}")
        lines = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    return Outcome(lines[-1]["val_loss"] or math.inf, [line["loss"] or math.inf for line in lines])


@dataclass(frozen=True)
class Runner:
    case: Case
    text: Path
    cache: Path

    def run(self, method: Method, rate: float, seed: int) -> Outcome:
        micro_batch = self.case.sequences // method.step_every
        job = self.case.job | {
            "data.text": self.text,
            "pipeline": f"{{{method.pipeline}}}",
            "step_every": method.step_every,
            "micro_batch": micro_batch,
            "eval_batches": self.case.held_out_sequences // micro_batch,
            "optimizer.lr": rate,
            "seed": seed,
            "clip_norm": 1,
            "precision": "fp32",
            "threads": 1,
            "commit_seconds": 1e9,
        }
        name = hashlib.sha256(repr(job).encode() + self.text.read_bytes()).hexdigest()
        kept = self.cache / f"{name[:24]}.json"
        if not kept.exists():
            kept.write_text(json.dumps(vars(train(job))))
        return Outcome(**json.loads(kept.read_text()))

    def tune(self) -> float:
        losses = {
            rate: fmean(self.run(SYNC, rate, seed).val_loss for seed in self.case.tuning_seeds)
            for rate in self.case.rates
        }
        report.note("sync by rate: " + ", ".join(f"{r:g}: {x:.4f}" for r, x in losses.items()))
        return min(losses, key=lambda rate: losses[rate])


def compare_defaults(runner: Runner, rate: float) -> None:
    means = []
    for name, method in {"sync": SYNC, "async": DEFAULTS}.items():
        losses = [runner.run(method, rate, seed).val_loss for seed in SEEDS]
        means.append(fmean(losses))
        report.note(
            f"{name} at {rate:g}: {means[-1]:.4f} ({', '.join(f'{x:.4f}' for x in losses)})"
        )
    excess = means[1] / means[0] - 1
    verdict = "met" if excess <= TARGET else "MISSED"
    report.note(f"async over sync: {excess:+.2%} (target {TARGET:+.0%}: {verdict})")


def compare_methods(runner: Runner, rate: float) -> dict[str, Outcome]:
    outcomes = {"sync": runner.run(SYNC, rate, SEEDS[0])}
    for name, method in METHODS.items():
        if "gap_aware" in method.pipeline and "muon" in str(runner.case.job["optimizer"]):
            continue
        found = outcomes[name] = runner.run(method, rate, SEEDS[0])
        excess = found.val_loss / outcomes["sync"].val_loss - 1
        report.note(f"{name}: {found.val_loss:.4f} ({excess:+.1%})")
    return outcomes


def plot(panels: dict[str, dict[str, Outcome]], path: Path, window: int = 50) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, grid = pyplot.subplots(
        1, len(panels), figsize=(10, 4), sharey=True, squeeze=False, layout="constrained"
    )
    for axes, (title, outcomes) in zip(grid[0], panels.items(), strict=True):
        sync = outcomes["sync"].losses
        ends = range(window, len(sync) + 1, window)
        for index, name in enumerate(METHODS):
            if name not in outcomes:
                continue
            own = outcomes[name].losses
            excess = [
                100 * (sum(own[e - window : e]) / sum(sync[e - window : e]) - 1) for e in ends
            ]
            style = {"color": f"C{index - 1}", "lw": 1} if index else {"color": "black", "lw": 2.5}
            axes.plot(ends, excess, label=name, **style)
        axes.axhline(0, color="grey", lw=0.5)
        axes.set(title=title, xlabel="step")
    grid[0][0].set_ylabel("training loss over sync's, %")
    figure.legend(*grid[0][0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, metadata={"Date": None})


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench convergence", description=__doc__)
    cases = ["adamw", "muon", "fine-tuning"]
    parser.add_argument("--text", type=Path, help="by default, Weighpoint's docs and sources")
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--methods", action="store_true", help="compare all of them, from scratch")
    parser.add_argument("--plot", type=Path, help="an SVG file for that comparison")
    parser.add_argument("--cache", type=Path, help="a folder for the results of this build's runs")
    parser.add_argument("--width", type=int, default=32, help="and context, from scratch")
    parser.add_argument("--steps", type=int, default=1000, help="from scratch")
    parser.add_argument("--model", default=PRETRAINED, help="to fine-tune: a name or a folder")
    parser.add_argument("--fine-tuning-steps", type=int, default=20)
    return parser.parse_args(arguments)


def own_text(path: Path) -> Path:
    root = Path(__file__).resolve().parents[2]
    files = [*sorted(root.glob("docs/*.md")), *sorted(root.glob("services/**/*.[ch]"))]
    path.write_bytes(b"".join(file.read_bytes() for file in files))
    return path


def run(arguments: list[str]) -> None:
    options = parse(arguments)
    panels = {}
    with tempfile.TemporaryDirectory() as folder:
        cache = options.cache or Path(folder)
        cache.mkdir(parents=True, exist_ok=True)
        text = (options.text or own_text(cache / "text.txt")).resolve()
        for name in options.cases:
            is_pretrained = name == "fine-tuning"
            title = {"adamw": "AdamW", "muon": "Muon"}.get(name, "fine-tuning with AdamW")
            print(title, flush=True)
            if is_pretrained:
                case = fine_tuning(options.model, options.fine_tuning_steps)
            else:
                case = from_scratch(name, options.width, options.steps)
            runner = Runner(case, text, cache)
            rate = runner.tune()
            compare_defaults(runner, rate)
            if (options.methods or options.plot) and not is_pretrained:
                panels[title] = compare_methods(runner, rate)
    if options.plot and panels:
        plot(panels, options.plot)
