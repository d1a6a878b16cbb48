# The state machine of steps, which tests drive with no socket, disk or clock.
cc_library(
    name = "gather",
    srcs = ["gather.c"],
    hdrs = ["gather.h"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//services/base"],
)

cc_library(
    name = "parameter",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = [
            "gather.*",
            "service.h",
        ],
    ),
    hdrs = ["service.h"],
    visibility = [
        "//services/cli:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":gather",
        "//kernels/cuda:update",
        "//kernels/update",
        "//kernels/update:arrays",
        "//proto",
        "//services/base",
        "//services/rpc",
        "//storage",
        "@env//:xxhash",
    ],
)
