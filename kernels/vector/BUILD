cc_library(
    name = "vector",
    srcs = ["isa.c"],
    hdrs = [
        "denormals.h",
        "isa.h",
        "lanes.h",
        "vector.h",
    ],
    textual_hdrs = ["lane.cuh"],
    visibility = [
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = ["//services/base"],
)
