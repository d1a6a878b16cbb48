load("@cuda//:toolkit.bzl", "CUDA_FOUND")
load("//tests/kernels/cuda/emulator:defs.bzl", "emulated_test")
load("//tools:test.bzl", "c_test")

[
    (
        cc_binary(
            name = "libcuda.so.1",
            testonly = True,
            srcs = ["driver.c"],
            linkopts = ["-Wl,-soname,libcuda.so.1"],
            linkshared = True,
            deps = ["@cuda//:headers"],
        ),
        c_test(
            name = "plans_test",
            size = "medium",
            data = [":libcuda.so.1"],
            env_inherit = [
                "LD_LIBRARY_PATH",
                "WEIGHPOINT_CUDA_LIBRARIES",
            ],
            deps = ["//kernels/cuda"],
        ),
    )
    for _ in ([True] if CUDA_FOUND else [])
]

emulated_test(
    name = "emulated_choice_test",
    srcs = ["choice_test.c"],
    deps = ["//tests/kernels/cuda:trials"],
)
