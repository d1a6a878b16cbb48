load("//tools:isa.bzl", "isa_library")

cc_library(
    name = "matrix",
    srcs = [
        "multiplier.c",
        "onednn.c",
        "onednn.h",
    ],
    hdrs = ["multiplier.h"],
    linkopts = ["-lgomp"],
    visibility = [
        "//kernels:__subpackages__",
        "//services/worker/models:__pkg__",
    ],
    deps = [
        ":headers",
        ":tiles",
        "//services/base:deferred",
        "@env//:onednn",
    ],
)

isa_library(
    name = "tiles",
    srcs = [
        "multiply.c",
        "multiply_near.c",
        "multiply_row.c",
        "pack.c",
        "paired_pack.c",
        "slab.h",
        "slab_paired.c",
        "slab_plain.c",
    ],
    deps = [":headers"],
)

cc_library(
    name = "headers",
    hdrs = [
        "multiply.h",
        "pack.h",
        "paired.h",
        "product.h",
        "scratch.h",
        "tile.h",
    ],
    deps = [
        "//kernels/vector",
        "//services/base",
    ],
)
