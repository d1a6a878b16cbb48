cc_library(
    name = "stage",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//services/worker:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//kernels:device",
        "//kernels/update",
        "//proto",
        "//services/base",
        "//services/rpc",
        "//services/worker:team",
        "//services/worker/links",
        "//services/worker/records",
        "//services/worker/recovery",
    ],
)
