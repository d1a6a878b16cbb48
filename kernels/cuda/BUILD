load("@cuda//:toolkit.bzl", "CUDA_FOUND")
load("//tools:cuda.bzl", "cuda_objects")

cc_library(
    name = "cuda",
    srcs = [
        "blas.c",
        "blas.h",
        "cuda.c",
        "gpu.c",
        "gpu.h",
        "matmul.c",
        "matmul.h",
        ":operations",
    ] if CUDA_FOUND else ["absent.c"],
    hdrs = ["cuda.h"],
    visibility = [
        "//services/worker:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//kernels:device",
        "@cuda//:toolkit",
    ] + (["@cuda//:runtime"] if CUDA_FOUND else []),
)

cuda_objects(
    name = "operations",
    srcs = glob(["*.cu"]),
    hdrs = glob([
        "*.cuh",
        "*.h",
    ]),
    deps = ["//kernels:device"],
)

# For the emulator, which compiles them for the host.
filegroup(
    name = "kernel_sources",
    srcs = glob(["*.cu"]),
    visibility = ["//tests:__subpackages__"],
)

filegroup(
    name = "kernel_headers",
    srcs = glob([
        "*.cuh",
        "*.h",
    ]),
    visibility = ["//tests:__subpackages__"],
)
