cc_library(
    name = "recovery",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//services/cli:__pkg__",
        "//services/worker:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//proto",
        "//services/base",
        "//services/client",
        "//services/rpc",
        "//services/worker:team",
        "//services/worker/job",
        "//services/worker/records",
        "@env//:openssl",
    ],
)
