load("//tools:test.bzl", "c_test")

c_test(
    name = "text_test",
    deps = ["//services/worker/data"],
)
