load("//tools:isa.bzl", "isa_library")

USERS = [
    "//kernels:__subpackages__",
    "//services:__subpackages__",
    "//tests:__subpackages__",
]

# Otherwise GCC keeps structs of that size in memory.
TILES_IN_REGISTERS = ["--param=sra-max-scalarization-size-Ospeed=8192"]

cc_library(
    name = "blocks",
    srcs = ["blocks.c"],
    hdrs = [
        "blocks.h",
        "loops.h",
        "tile.h",
    ],
    deps = [
        "//kernels/vector",
        "//services/base",
    ],
)

isa_library(
    name = "loops",
    srcs = ["loops.c"],
    copts = TILES_IN_REGISTERS,
    deps = [":blocks"],
)

cc_library(
    name = "arrays",
    srcs = ["arrays.c"],
    hdrs = ["arrays.h"],
    visibility = USERS,
    deps = [
        ":blocks",
        ":loops",
        "//services/base",
    ],
)

# What CUDA's sources share with the processor's.
cc_library(
    name = "formulas",
    hdrs = [
        "blending.h",
        "job.h",
    ],
    textual_hdrs = [
        "formulas.h",
        "tile.cuh",
        "tile_step.h",
    ],
    visibility = [
        "//kernels/cuda:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":blocks",
        "//kernels/vector",
    ],
)

cc_library(
    name = "accelerator",
    hdrs = [
        "accelerator.h",
        "bf16_product.h",
    ],
    visibility = USERS,
    deps = [":formulas"],
)

cc_library(
    name = "interface",
    hdrs = [
        "elementwise.h",
        "update.h",
    ],
    deps = [
        ":formulas",
        "@env//:jansson",
    ],
)

isa_library(
    name = "elementwise",
    srcs = [
        "elementwise.c",
        "pipeline.h",
    ],
    copts = TILES_IN_REGISTERS,
    deps = [":interface"],
)

cc_library(
    name = "update",
    srcs = [
        "bf16_product.c",
        "forecast.c",
        "forecast.h",
        "group.c",
        "group.h",
        "offload.c",
        "offload.h",
        "optimizer.c",
        "optimizer.h",
        "pass.c",
        "pass.h",
        "plan.c",
        "plan.h",
        "recipes.c",
        "recipes.h",
        "schedule.c",
        "schedule.h",
        "update.c",
        "whole.c",
        "whole.h",
    ] + glob(["optimizers/*"]),
    hdrs = ["update.h"],
    copts = ["-O3"],
    visibility = USERS,
    deps = [
        ":accelerator",
        ":arrays",
        ":elementwise",
        ":interface",
        "//kernels/matrix",
        "//services/base",
    ],
)
