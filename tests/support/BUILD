cc_library(
    name = "support",
    testonly = True,
    srcs = ["check.c"],
    hdrs = ["check.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//services/base",
        "@env//:cmocka",
    ],
)
