"""Shared libraries that Bazel built.

The harness's must be loaded before torch is imported: torch brings in the system's libstdc++,
which may be older than oneDNN needs, and a process holds only one.
"""

import ctypes
import os


def load(path):
    return ctypes.CDLL(os.path.join(os.environ["WEIGHPOINT_BIN"], path))


def load_harness():
    return load("tests/kernels/update/libshared_harness.so")
