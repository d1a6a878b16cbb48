"""Tests that run on the CUDA emulator."""

load("@cuda//:toolkit.bzl", "CUDA_FOUND")

_EMULATOR = "tests/kernels/cuda/emulator"

def emulated_test(name, srcs, deps, env = {}):
    """A cmocka test with the emulator for its GPU, less its `test_large*` cases.

    Without a toolkit there is no such target.

    Args:
      name: the target's name.
      srcs: its sources.
      deps: as for the same test on a GPU.
      env: further variables, such as WEIGHPOINT_EMULATOR_GPUS.
    """
    if CUDA_FOUND:
        native.cc_test(
            name = name,
            size = "medium",
            srcs = srcs,
            data = ["//%s:libraries" % _EMULATOR],
            env = {"CMOCKA_SKIP_FILTER": "test_large*", "WEIGHPOINT_CUDA_LIBRARIES": _EMULATOR} | env,
            deps = ["//" + _EMULATOR, "//tests/support"] + deps,
        )
