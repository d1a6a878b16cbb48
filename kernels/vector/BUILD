cc_library(
    name = "vector",
    srcs = ["isa.c"],
    hdrs = [
        "isa.h",
        "vector.h",
    ],
    visibility = [
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = ["//services/base"],
)
