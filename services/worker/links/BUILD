cc_library(
    name = "links",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//services/cli:__pkg__",
        "//services/hosted:__pkg__",
        "//services/worker:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//kernels:device",
        "//proto",
        "//services/base",
        "//services/rpc",
        "//services/worker:team",
    ],
)
