cc_library(
    name = "models",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//services/cli:__pkg__",
        "//services/worker:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//kernels:device",
        "//kernels/matrix",
        "//kernels/update:arrays",
        "//services/base",
        "//services/base:safetensors",
        "//services/worker:module",
        "@env//:xxhash",
    ],
)
