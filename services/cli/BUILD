cc_binary(
    name = "weighpoint",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    visibility = ["//visibility:public"],
    deps = [
        "//kernels/update",
        "//kernels/update:arrays",
        "//proto",
        "//services/base",
        "//services/base:safetensors",
        "//services/client",
        "//services/parameter",
        "//services/rpc",
        "//services/worker",
        "//services/worker:job",
        "//services/worker:metrics",
        "//services/worker:native",
        "//services/worker/data",
        "//services/worker/models",
    ],
)
