load("//tools:proto.bzl", "c_descriptor_library", "c_proto_library")

c_proto_library(
    name = "proto",
    srcs = glob(["**/*.proto"]),
    visibility = [
        "//services:__subpackages__",
        "//tests:__subpackages__",
    ],
)

# What the parameter service offers through reflection.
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
