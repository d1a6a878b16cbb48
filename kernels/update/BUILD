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

cc_library(
    name = "interface",
    hdrs = [
        "elementwise.h",
        "update.h",
    ],
    deps = [
        ":blocks",
        "@env//:jansson",
    ],
)

isa_library(
    name = "elementwise",
    srcs = [
        "elementwise.c",
        "formulas.h",
        "pipeline.h",
    ],
    copts = TILES_IN_REGISTERS,
    deps = [":interface"],
)

cc_library(
    name = "update",
    srcs = [
        "denormals.h",
        "forecast.c",
        "forecast.h",
        "group.c",
        "group.h",
        "optimizer.c",
        "optimizer.h",
        "plan.c",
        "plan.h",
        "product.c",
        "product.h",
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
    linkopts = ["-lgomp"],
    visibility = USERS,
    deps = [
        ":arrays",
        ":elementwise",
        ":interface",
        "//services/base",
        "@env//:onednn",
    ],
)
