load("//tools:test.bzl", "c_test")

c_test(
    name = "text_test",
    deps = ["//services/worker/data"],
)

c_test(
    name = "examples_test",
    deps = ["//services/worker/data"],
)

c_test(
    name = "buckets_test",
    deps = ["//services/worker/data"],
)
