cc_library(
    name = "records",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//services/cli:__pkg__",
        "//services/report:__pkg__",
        "//services/worker:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//proto",
        "//services/base",
        "//services/worker:sampler",
        "//services/worker/job",
    ],
)
