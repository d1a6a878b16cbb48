load("//tools:test.bzl", "c_test")

cc_library(
    name = "harness",
    testonly = True,
    srcs = ["harness.c"],
    hdrs = ["harness.h"],
    visibility = ["//tests/gpu:__pkg__"],
    deps = ["//kernels/update"],
    alwayslink = True,
)

cc_library(
    name = "samples",
    testonly = True,
    srcs = ["samples.c"],
    hdrs = ["samples.h"],
    visibility = ["//tests/gpu:__pkg__"],
    deps = [
        "//kernels/vector",
        "//tests/support",
    ],
)

cc_binary(
    name = "shared_harness",
    testonly = True,
    linkopts = ["-Wl,--no-as-needed -lstdc++"],  # for oneDNN: see libraries.py
    linkshared = True,
    visibility = ["//tests/benchmarks:__pkg__"],
    deps = [":harness"],
)

[
    c_test(
        name = source[:-2],
        deps = [
            ":harness",
            ":samples",
            "//kernels/update:arrays",
        ],
    )
    for source in glob(["*_test.c"])
]
