cc_library(
    name = "rpc",
    srcs = glob(["*.c"]) + [
        "core.h",
        "wire.h",
    ],
    hdrs = [
        "call.h",
        "channel.h",
        "copy.h",
        "health.h",
        "message.h",
        "port.h",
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
        "//proto",
        "//proto:api_descriptors",
        "//services/base",
        "@env//:grpc",
    ],
)
