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
        "//kernels/matrix",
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
        "layer_norm.c",
        "linear.c",
        "rotary.c",
        "swiglu.c",
        "variant.c",
        "variant.h",
    ],
    deps = [":thread"],
)

cc_library(
    name = "thread",
    hdrs = ["operations.h"],
    deps = [
        "//kernels:device",
        "//kernels/matrix",
        "//kernels/vector",
        "//services/base",
    ],
)
