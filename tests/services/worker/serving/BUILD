load("//tools:test.bzl", "c_test")

c_test(
    name = "batcher_test",
    deps = ["//services/worker/serving:batcher"],
)
