load("//tests/kernels/cuda/emulator:defs.bzl", "emulated_test")
load("//tools:test.bzl", "c_test")

cc_library(
    name = "trials",
    testonly = True,
    srcs = [
        "compare.c",
        "exercise.c",
        "gpt2_trial.c",
        "trial.c",
    ],
    hdrs = [
        "compare.h",
        "exercise.h",
        "gpt2_trial.h",
        "trial.h",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//kernels/cpu",
        "//kernels/cuda",
        "//services/worker/models",
        "//tests/support",
    ],
)

[
    c_test(
        name = source[:-2],
        size = "medium",
        env_inherit = [
            "CUDA_VISIBLE_DEVICES",
            "LD_LIBRARY_PATH",
            "WEIGHPOINT_CUDA_LIBRARIES",
        ],
        deps = [":trials"],
    )
    for source in glob(["*_test.c"])
]

[
    emulated_test(
        name = "emulated_" + source[:-2],
        srcs = [source],
        deps = [":trials"],
    )
    for source in glob(["*_test.c"])
]

cc_binary(
    name = "benchmark",
    testonly = True,
    srcs = ["benchmark.c"],
    deps = [":trials"],
)
