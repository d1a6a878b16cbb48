cc_binary(
    name = "trap",
    testonly = True,
    srcs = ["trap.c"],
    linkshared = True,
    deps = ["//services/base"],
)
