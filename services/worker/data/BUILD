cc_library(
    name = "data",
    srcs = ["text.c"],
    hdrs = ["text.h"],
    visibility = [
        "//services/cli:__pkg__",
        "//services/worker:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//services/base",
        "@env//:xxhash",
    ],
)
