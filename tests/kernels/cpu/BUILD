load("//tools:test.bzl", "c_test")

cc_library(
    name = "harness",
    testonly = True,
    srcs = ["harness.c"],
    hdrs = ["harness.h"],
    deps = [
        "//kernels/cpu",
        "//kernels/vector",
        "//tests/support",
    ],
)

[c_test(
    name = source[:-2],
    deps = [":harness"],
) for source in glob(["*_test.c"])]
