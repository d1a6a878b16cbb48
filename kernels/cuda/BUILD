load("@cuda//:toolkit.bzl", "CUDA_FOUND")
load("//tools:cuda.bzl", "cuda_objects")

EXACT = ["update_kernels.cu"]

OPERATIONS = glob(
    ["*.cu"],
    exclude = EXACT,
)

cc_library(
    name = "cuda",
    srcs = [
        "attention_check.c",
        "attention_check.h",
        "attention_choice.c",
        "attention_choice.h",
        "blas.c",
        "blas.h",
        "conduits.c",
        "conduits.h",
        "cuda.c",
        "cudnn_attention.c",
        "cudnn_graph.c",
        "cudnn_library.c",
        "gpu.c",
        "gpu.h",
        "graphs.c",
        "graphs.h",
        "ipc.c",
        "library.c",
        "library.h",
        "matmul.c",
        "matmul.h",
        "nccl.c",
        "nccl_library.c",
        "port.c",
        "streams.c",
        "streams.h",
        "transfer.c",
        "transfer.h",
        ":operations",
    ] if CUDA_FOUND else ["absent.c"],
    hdrs = [
        "cuda.h",
        "cudnn_attention.h",
        "cudnn_graph.h",
        "cudnn_library.h",
        "nccl_library.h",
    ],
    visibility = [
        "//services/hosted:__pkg__",
        "//services/worker:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//kernels:device",
        "@cuda//:toolkit",
        "@env//:xxhash",
    ] + (["@cuda//:runtime"] if CUDA_FOUND else []),
)

cuda_objects(
    name = "operations",
    srcs = OPERATIONS,
    hdrs = glob([
        "*.cuh",
        "*.h",
    ]),
    deps = ["//kernels:device"],
)

cc_library(
    name = "update",
    srcs = [
        "gpu.h",
        "matmul.h",
        "update.c",
        "update_ferry.c",
        "update_ferry.h",
        "update_kernels.h",
        ":update_kernels",
    ] if CUDA_FOUND else ["update_absent.c"],
    hdrs = ["update.h"],
    visibility = [
        "//services/parameter:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":cuda",
        "//kernels/update",
    ],
)

cuda_objects(
    name = "update_kernels",
    srcs = EXACT,
    hdrs = glob([
        "*.cuh",
        "*.h",
    ]),
    exact = True,
    deps = [
        "//kernels:device",
        "//kernels/update:formulas",
    ],
)

# For the emulator, which compiles them for the host.
filegroup(
    name = "kernel_sources",
    srcs = OPERATIONS,
    visibility = ["//tests:__subpackages__"],
)

filegroup(
    name = "exact_kernel_sources",
    srcs = EXACT,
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

cc_library(
    name = "cudnn_declarations",
    textual_hdrs = [
        "cudnn_graph.h",
        "cudnn_library.h",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = ["//services/base"],
)
