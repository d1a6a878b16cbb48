cc_library(
    name = "plan",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//services:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//kernels/cuda",
        "//kernels/update",
        "//services/base",
        "//services/worker:device_choice",
        "//services/worker:devices",
        "//services/worker:module",
        "//services/worker:schedule",
        "//services/worker/data",
        "//services/worker/job",
        "//services/worker/models",
    ],
)
