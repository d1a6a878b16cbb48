load("//tools:test.bzl", "c_test")

c_test(
    name = "gather_test",
    deps = ["//services/parameter:gather"],
)
