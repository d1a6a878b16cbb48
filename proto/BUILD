load("//tools:proto.bzl", "c_descriptor_library", "c_proto_library")

c_proto_library(
    name = "proto",
    srcs = glob(
        ["**/*.proto"],
        exclude = ["modules.proto"],
    ),
    visibility = [
        "//services:__subpackages__",
        "//tests:__subpackages__",
    ],
)

c_proto_library(
    name = "modules",
    srcs = ["modules.proto"],
    visibility = ["//services:__subpackages__"],
)

# What the servers offer through reflection.
c_descriptor_library(
    name = "api_descriptors",
    srcs = glob(
        ["**/*.proto"],
        exclude = [
            "grpc/outline.proto",
            "link.proto",
            "peers.proto",
            "record.proto",
            "replicas.proto",
        ],
    ),
    visibility = ["//services/rpc:__pkg__"],
)
