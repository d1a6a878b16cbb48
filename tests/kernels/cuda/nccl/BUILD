load("@cuda//:toolkit.bzl", "CUDA_FOUND")
load("//tools:test.bzl", "c_test")

# It has no emulated twin, and needs the toolkit's headers.
[
    c_test(
        name = "library_test",
        env_inherit = [
            "CUDA_VISIBLE_DEVICES",
            "LD_LIBRARY_PATH",
            "WEIGHPOINT_CUDA_LIBRARIES",
        ],
        deps = ["//tests/kernels/cuda:trials"],
    )
    for _ in ([True] if CUDA_FOUND else [])
]
