cc_library(
    name = "native",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//services/cli:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//services/base",
        "//services/worker:devices",
        "//services/worker:module",
        "//services/worker/data",
        "//services/worker/job",
        "//services/worker/models",
    ],
)
