load("//tools:test.bzl", "c_test")

[c_test(
    name = source[:-2],
    deps = ["//services/worker/records"],
) for source in glob(["*_test.c"])]
