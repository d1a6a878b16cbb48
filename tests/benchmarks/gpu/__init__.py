"""Training on a GPU beside PyTorch, attention beside cuDNN's, and a service's steps on the GPU.

It needs only PyTorch and NumPy. Without a GPU it measures nothing: --rehearse then runs every case
at toy size, on the emulator where that is built and else on the processor, and hides the figures.
"""

import argparse
import contextlib
import io
import re
import sys
from pathlib import Path

from tests.benchmarks import report

TOKENS = {"64k": 1 << 16, "512k": 1 << 19}
MODELS = ["gpt2-124m", "gpt2-1.5b", "llama-1b"]
CASES = ["attention", "service", "memory"]
CASES += [f"{model}-{tokens}" for model in [*MODELS, "capped"] for tokens in TOKENS]


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench gpu", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}; by default all")
    add("--rehearse", action="store_true", help="toy sizes, no GPU and no figures")
    add("--scratch", type=Path, metavar="DIR", help="for models and stores; by default $TMPDIR")
    add("--micro-batch", type=int, metavar="N", help="sequences; it is halved until a side fits")
    add("--peak-tflops", type=float, metavar="X", help="dense bf16, of a GPU that is not known")
    options = parser.parse_args(arguments)
    for name in set(options.cases) - set(CASES):
        parser.error(f"there is no case '{name}': choose from {', '.join(CASES)}")
    if options.micro_batch is not None and options.micro_batch.bit_count() != 1:
        parser.error("--micro-batch must be a power of two")
    if options.scratch and not options.scratch.is_dir():
        parser.error(f"--scratch must be a folder, which '{options.scratch}' is not")
    return options


def run_case(name: str, options: argparse.Namespace) -> None:
    from tests.benchmarks.gpu import attention, service, training
    from tests.benchmarks.gpu.rig import open_rig

    kind, _, tokens = name.rpartition("-")
    with open_rig(options) as rig:
        if kind == "capped":
            training.compare_capped(rig, TOKENS[tokens])
        elif kind:
            training.compare_speed(rig, kind, TOKENS[tokens])
        else:
            whole = {"attention": attention.compare, "service": service.compare}
            whole.get(name, training.compare_memory)(rig)


def rehearse_case(name: str, options: argparse.Namespace) -> None:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        run_case(name, options)
    print(
        f"{name}, rehearsed:\n{re.sub(r'[0-9][0-9.,]*|met(?=[)])|MISSED', '#', printed.getvalue())}"
    )


def run(arguments: list[str]) -> None:
    options = parse(arguments)
    import torch

    from tests.benchmarks.gpu.rig import Failure

    if not options.rehearse and not torch.cuda.is_available():
        report.note("PyTorch sees no GPU, so nothing is measured; --rehearse tries the scripts")
        return
    if not options.rehearse:
        report.note(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    failed = []
    for name in options.cases or CASES:
        try:
            (rehearse_case if options.rehearse else run_case)(name, options)
        except Failure as failure:
            print(f"bench: {name}: {failure}", file=sys.stderr)
            failed.append(name)
    if failed:
        sys.exit(f"bench: could not finish {', '.join(failed)}")
