load("//tools:test.bzl", "c_test")

[c_test(
    name = source[:-2],
    deps = ["//services/worker/job"],
) for source in glob(["*_test.c"])]
