load("@cuda//:toolkit.bzl", "CUDA_FOUND", "CUDA_MAJOR")

package(
    default_testonly = True,
    default_visibility = ["//tests:__subpackages__"],
)

# Without a toolkit the package is empty.
WITH_TOOLKIT = [True] if CUDA_FOUND else []

[
    (
        cc_library(
            name = "interface",
            hdrs = ["emulator.h"],
            deps = ["@cuda//:headers"],
        ),
        # A program that lists this first gets these definitions, so that the linker takes nothing
        # from nvcc's objects or from cudart. Their symbols "defined twice" mean that one is missing.
        cc_library(
            name = "emulator",
            srcs = glob([
                "*.cc",
                "*.h",
            ]),
            copts = [
                "-std=c++17",
                "-mfma",
            ],
            linkopts = ["-rdynamic"],  # for the libraries
            linkstatic = True,
            textual_hdrs = glob(["*.cuh"]),
            deps = [
                ":exact_kernels",
                ":interface",
                ":kernels",
            ],
            alwayslink = True,
        ),
        cc_binary(
            name = "libcublasLt.so." + CUDA_MAJOR,
            srcs = ["cublas_lt.c"],
            copts = ["-fopenmp-simd"],
            linkshared = True,
            deps = [":interface"],
        ),
        cc_binary(
            name = "libnccl.so.2",
            srcs = ["nccl.c"],
            linkshared = True,
            deps = [":interface"],
        ),
        cc_binary(
            name = "libcudnn_graph.so.9",
            srcs = ["cudnn.c"],
            linkshared = True,
            deps = [
                ":interface",
                "//kernels/cuda:cudnn_declarations",
            ],
        ),
        # What WEIGHPOINT_CUDA_LIBRARIES finds in this folder.
        filegroup(
            name = "libraries",
            srcs = [
                "libcublasLt.so." + CUDA_MAJOR,
                "libcudnn_graph.so.9",
                "libnccl.so.2",
            ],
        ),
        cc_test(
            name = "emulator_test",
            size = "small",
            srcs = ["emulator_test.c"],
            deps = [
                ":emulator",
                "//tests/support",
            ],
        ),
        cc_binary(
            name = "weighpoint",
            data = [":libraries"],
            deps = [
                ":emulator",
                "//services/cli:program",
            ],
        ),
        cc_binary(
            name = "liblinked.so",
            features = ["-legacy_whole_archive"],
            linkopts = ["-Wl,--version-script=$(location exports.lds)"],
            linkshared = True,
            deps = [
                "exports.lds",
                ":emulator",
                "//services/hosted",
            ],
        ),
        genrule(
            name = "rank",
            srcs = [":liblinked.so"],
            outs = ["libweighpoint_rank.so"],
            cmd = "$(location //services/hosted:beside_torch) $< $(RULEDIR)",
            tools = ["//services/hosted:beside_torch"],
        ),
    )
    for _ in WITH_TOOLKIT
]

[
    cc_library(
        name = kind + "kernels",
        srcs = ["//kernels/cuda:%skernel_sources" % kind],
        copts = [
            "-xc++",
            "-std=c++17",
            "-O1",
            "-mfma",
            "-fno-strict-aliasing",
            "-w",
            "-include tests/kernels/cuda/emulator/language.cuh",
        ] + (["-DEMULATOR_FLUSHES"] if kind else []),
        linkstatic = True,
        textual_hdrs = glob([
            "*.cuh",
            "*.h",
        ]) + ["//kernels/cuda:kernel_headers"],
        deps = [
            "//kernels/cuda",
            "//kernels/update:formulas",
        ],
        alwayslink = True,
    )
    for _ in WITH_TOOLKIT
    for kind in ("", "exact_")
]
