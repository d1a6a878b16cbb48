load("//tools:version.bzl", "with_version")

# What a program needs to stand in for `weighpoint worker`.
RANK = [
    "arguments",
    "command",
    "credentials",
    "done_file",
    "launcher",
    "log_relay",
    "outcome",
    "rank",
    "run_folder",
    "signals",
]

RANK_FILES = glob([name + ".*" for name in RANK])

cc_library(
    name = "rank",
    srcs = RANK_FILES,
    hdrs = [name + ".h" for name in RANK],
    visibility = ["//services/hosted:__pkg__"],
    deps = [
        "//services/base",
        "//services/base:safetensors",
        "//services/monitor",
        "//services/rpc",
        "//services/worker",
        "//services/worker/job",
        "//services/worker/records",
        "//services/worker/serving",
    ],
)

with_version(
    name = "version",
    src = "version.h.in",
    out = "version.h",
)

cc_binary(
    name = "weighpoint",
    visibility = ["//visibility:public"],
    deps = [":program"],
)

cc_library(
    name = "program",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = RANK_FILES,
    ) + ["version.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":rank",
        "//kernels/update",
        "//kernels/update:arrays",
        "//proto",
        "//services/base",
        "//services/base:safetensors",
        "//services/client",
        "//services/monitor",
        "//services/parameter",
        "//services/report",
        "//services/rpc",
        "//services/worker",
        "//services/worker:devices",
        "//services/worker:generator",
        "//services/worker/data",
        "//services/worker/job",
        "//services/worker/links",
        "//services/worker/models",
        "//services/worker/native",
        "//services/worker/plan",
        "//services/worker/records",
        "//services/worker/recovery",
        "//services/worker/serving:native_stage",
    ],
    alwayslink = True,
)
