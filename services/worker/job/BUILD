cc_library(
    name = "job",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//services/cli:__pkg__",
        "//services/hosted:__pkg__",
        "//services/report:__pkg__",
        "//services/worker:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//kernels/update",
        "//services/base",
        "//services/worker:sampler",
        "//services/worker:schedule",
        "//services/worker/data",
        "//services/worker/models",
        "@env//:yaml",
    ],
)
