load("//tools:proto.bzl", "c_proto_library")

c_proto_library(
    name = "proto",
    srcs = glob(["*.proto"]),
    visibility = [
        "//services:__subpackages__",
        "//tests:__subpackages__",
    ],
)
