load("//tools:test.bzl", "c_test")

[c_test(
    name = source[:-2],
    deps = [
        "//kernels/cpu",
        "//kernels/update:arrays",
        "//services/worker/models",
    ],
) for source in glob(["*_test.c"])]
