load("//tools:isa.bzl", "isa_library")

cc_library(
    name = "cpu",
    srcs = ["cpu.c"],
    hdrs = ["cpu.h"],
    copts = ["-fopenmp"],
    linkopts = ["-fopenmp"],
    visibility = [
        "//services/worker:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":operations",
        ":thread",
        "//kernels:device",
        "//kernels/vector",
        "//services/base",
    ],
)

isa_library(
    name = "operations",
    srcs = [
        "attention_backward.c",
        "attention_forward.c",
        "attention_head.c",
        "attention_head.h",
        "attention_mask.h",
        "cross_entropy.c",
        "embedding.c",
        "gelu.c",
        "lanes.h",
        "layer_norm.c",
        "linear.c",
        "multiply.c",
        "multiply_near.c",
        "multiply_row.c",
        "pack.c",
        "pack.h",
        "paired.h",
        "paired_pack.c",
        "rotary.c",
        "slab.h",
        "slab_paired.c",
        "slab_plain.c",
        "swiglu.c",
        "tile.h",
        "variant.c",
        "variant.h",
    ],
    deps = [":thread"],
)

cc_library(
    name = "thread",
    srcs = ["onednn.c"],
    hdrs = [
        "onednn.h",
        "operations.h",
        "product.h",
        "scratch.h",
    ],
    deps = [
        "//kernels:device",
        "//kernels/vector",
        "//services/base",
        "@env//:onednn",
    ],
)
