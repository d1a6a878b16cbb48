"""The same PyTorch modules as two stages, here and under torch.distributed.pipelining's 1F1B."""

import json
from dataclasses import asdict

from tests.benchmarks import training

TARGET = 1.15


def model_keys(trial: training.Trial) -> dict[str, object]:
    return {
        "model.task": "tests.benchmarks.training_peer:task",
        "model.args": json.dumps(asdict(trial)),
        "pipeline.cuts": "[1]",
    }


def run(arguments: list[str]) -> None:
    training.run(arguments, training.Product("stages", __doc__, model_keys, TARGET))
