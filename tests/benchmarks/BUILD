cc_binary(
    name = "update_bandwidth",
    testonly = True,
    srcs = ["update_bandwidth.c"],
    data = ["//tests/kernels/update:shared_harness"],
    linkshared = True,
    deps = ["//services/base"],
)

cc_binary(
    name = "interfaces_step",
    testonly = True,
    srcs = ["interfaces_step.c"],
    deps = [
        "//services/base",
        "//services/client:library",
    ],
)
