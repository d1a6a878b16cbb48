package(default_visibility = [
    "//services/cli:__pkg__",
    "//services/hosted:__pkg__",
    "//services/worker:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "data",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//services/base",
        "//services/worker:module",
        "@env//:xxhash",
    ],
)
