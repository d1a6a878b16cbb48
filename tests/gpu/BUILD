load("@cuda//:toolkit.bzl", "CUDA_FOUND")
load("//tests/kernels/cuda/emulator:defs.bzl", "emulated_test")
load("//tools:test.bzl", "c_test")

UPDATE = [
    "//kernels/cuda",
    "//kernels/cuda:update",
    "//tests/kernels/update:harness",
    "//tests/kernels/update:samples",
]

c_test(
    name = "update_test",
    size = "medium",
    env_inherit = [
        "CUDA_VISIBLE_DEVICES",
        "LD_LIBRARY_PATH",
        "WEIGHPOINT_CUDA_LIBRARIES",
    ],
    deps = UPDATE,
)

emulated_test(
    name = "emulated_update_test",
    srcs = ["update_test.c"],
    deps = UPDATE,
)

[
    cc_binary(
        name = prefix + "attention_time",
        testonly = True,
        srcs = ["attention_time.c"],
        deps = emulator + ["//tests/kernels/cuda:trials"],
    )
    for prefix, emulator in [("", [])] + ([(
        "emulated_",
        ["//tests/kernels/cuda/emulator"],
    )] if CUDA_FOUND else [])
]
