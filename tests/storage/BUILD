load("//tools:test.bzl", "c_test")

cc_library(
    name = "fixture",
    testonly = True,
    srcs = ["fixture.c"],
    hdrs = ["fixture.h"],
    deps = [
        "//storage",
        "//tests/support",
    ],
)

[c_test(
    name = source[:-2],
    deps = [
        ":fixture",
        "@env//:rocksdb",
    ],
) for source in glob(["*_test.c"])]
