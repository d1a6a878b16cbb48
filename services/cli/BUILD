cc_binary(
    name = "weighpoint",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    visibility = ["//visibility:public"],
    deps = [
        "//kernels/update",
        "//services/base",
        "//services/parameter",
        "//services/worker",
        "//services/worker:job",
        "//services/worker:metrics",
        "//services/worker/data",
        "//services/worker/models",
    ],
)
