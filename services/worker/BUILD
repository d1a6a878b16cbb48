package(default_visibility = [
    "//services/cli:__pkg__",
    "//services/hosted:__pkg__",
    "//services/worker:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "module",
    srcs = [
        "balance.c",
        "partition.c",
    ],
    hdrs = [
        "balance.h",
        "module.h",
        "partition.h",
        "workload.h",
    ],
    deps = [
        "//kernels:device",
        "//services/base",
    ],
)

cc_library(
    name = "schedule",
    srcs = ["schedule.c"],
    hdrs = ["schedule.h"],
    deps = ["//services/base"],
)

cc_library(
    name = "sampler",
    srcs = ["sampler.c"],
    hdrs = ["sampler.h"],
    deps = [
        ":module",
        "//services/base",
    ],
)

cc_library(
    name = "team",
    srcs = [
        "crew.c",
        "mirror.c",
        "team.c",
    ],
    hdrs = [
        "crew.h",
        "mirror.h",
        "team.h",
    ],
    deps = [
        ":module",
        ":schedule",
        "//kernels:device",
        "//proto",
        "//services/base",
        "//services/client",
        "//services/rpc",
        "//services/worker/job",
        "//services/worker/records",
    ],
)

cc_library(
    name = "worker",
    srcs = [
        "result.c",
        "result.h",
        "worker.c",
    ],
    hdrs = ["worker.h"],
    deps = [
        ":device_choice",
        ":module",
        ":team",
        "//services/base",
        "//services/rpc",
        "//services/worker/job",
        "//services/worker/links",
        "//services/worker/records",
        "//services/worker/recovery",
        "//services/worker/stage",
    ],
)

cc_library(
    name = "device_choice",
    srcs = ["device_choice.c"],
    hdrs = ["device_choice.h"],
    deps = [
        ":module",
        "//services/worker/job",
    ],
)

cc_library(
    name = "devices",
    srcs = ["devices.c"],
    hdrs = ["devices.h"],
    deps = [
        ":device_choice",
        "//kernels/cpu",
        "//kernels/cuda",
    ],
)

cc_library(
    name = "generator",
    srcs = ["generator.c"],
    hdrs = ["generator.h"],
    deps = [
        ":devices",
        "//services/base",
        "//services/worker/data",
        "//services/worker/job",
        "//services/worker/models",
    ],
)
