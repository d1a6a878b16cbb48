cc_library(
    name = "device",
    hdrs = [
        "conduit.h",
        "device.h",
    ],
    visibility = [
        "//kernels:__subpackages__",
        "//services/worker:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = ["//services/base"],
)
