cc_library(
    name = "rpc",
    srcs = glob(["*.c"]) + [
        "admission.h",
        "core.h",
        "handshake.h",
        "pem.h",
        "wire.h",
    ],
    hdrs = [
        "call.h",
        "channel.h",
        "copy.h",
        "credentials.h",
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
        "@env//:openssl",
    ],
)
