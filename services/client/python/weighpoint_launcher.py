"""The wheel's `weighpoint` command. It is outside the package so that it imports no NumPy."""

import os
import sys


def main() -> None:
    """Becomes the program, which then takes this Python for tokenizers and PyTorch tasks."""
    program = os.path.join(os.path.dirname(__file__), "weighpoint", "bin", "weighpoint")
    if not os.environ.get("WEIGHPOINT_PYTHON"):
        os.environ["WEIGHPOINT_PYTHON"] = sys.executable
    os.execv(program, [program, *sys.argv[1:]])
