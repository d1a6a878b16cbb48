load("//tools:isa.bzl", "isa_library")

USERS = [
    "//kernels:__subpackages__",
    "//services:__subpackages__",
    "//tests:__subpackages__",
]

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
