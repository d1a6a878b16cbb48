cc_library(
    name = "client",
    srcs = ["client.c"],
    hdrs = ["client.h"],
    visibility = [
        "//services/cli:__pkg__",
        "//services/client:__subpackages__",
        "//services/worker:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//proto",
        "//services/base",
        "//services/rpc",
    ],
)
