cc_library(
    name = "rpc",
    srcs = glob(["*.c"]) + [
        "core.h",
        "wire.h",
    ],
    hdrs = [
        "address.h",
        "call.h",
        "channel.h",
        "copy.h",
        "health.h",
        "message.h",
        "reflection.h",
        "region.h",
        "server.h",
        "tensors.h",
    ],
    visibility = [
        "//services:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//kernels/update:arrays",
        "//proto",
        "//proto:api_descriptors",
        "//services/base",
        "@env//:grpc",
    ],
)
