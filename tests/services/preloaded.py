"""What the process imports from which ranks and scripts are forked. See forks.py."""

import gc
import importlib
import os

MODELS = ["gpt2", "t5", "bert", "resnet"]
MODULES = [
    "pytest",
    "weighpoint.torch.pipeline",
    "tests.services.forks",
    "transformers.trainer",
    *(f"transformers.models.{name}.modeling_{name}" for name in MODELS),
]

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # the usual check keeps CUDA from children
for name in MODULES:
    importlib.import_module(name)
gc.freeze()  # or each child's collector would copy every page
