load("//tools:test.bzl", "c_test")

c_test(
    name = "weighpoint_test",
    deps = [
        "//services/client:library",
        "//services/parameter",
    ],
)
