load("//tools:test.bzl", "c_test")

cc_library(
    name = "fixtures",
    testonly = True,
    srcs = [
        "pipeline.c",
        "remote_device.c",
    ],
    hdrs = [
        "pipeline.h",
        "remote_device.h",
    ],
    visibility = ["//tests/services/worker/stage:__pkg__"],
    deps = [
        "//kernels/cpu",
        "//kernels/update:arrays",
        "//services/worker/models",
        "//tests/support",
    ],
)

cc_binary(
    name = "gradients",
    testonly = True,
    srcs = ["gradients.c"],
    deps = [":fixtures"],
)

[c_test(
    name = source[:-2],
    deps = [":fixtures"],
) for source in glob(["*_test.c"])]
