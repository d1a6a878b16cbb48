load("//tools:test.bzl", "c_test")

[c_test(
    name = source[:-2],
    deps = ["//services/base:safetensors"] if source == "safetensors_test.c" else [],
) for source in glob(["*_test.c"])]
