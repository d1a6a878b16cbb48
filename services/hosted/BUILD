exports_files(["beside_torch"])

cc_library(
    name = "hosted",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = ["weighpoint_rank.h"],
    ),
    hdrs = ["weighpoint_rank.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//kernels/cuda",
        "//services/base",
        "//services/cli:rank",
        "//services/client:header",
        "//services/worker:module",
        "//services/worker/data",
        "//services/worker/job",
        "//services/worker/links",
        "//services/worker/serving",
    ],
    alwayslink = True,
)

cc_binary(
    name = "liblinked.so",
    features = ["-legacy_whole_archive"],  # which would bring the native models' kernels along
    linkopts = [
        "-Wl,--version-script=$(location //services/client:exports.lds)",
        "-Wl,-z,nodelete",
    ],
    linkshared = True,
    deps = [
        ":hosted",
        "//services/client:exports.lds",
    ],
)

genrule(
    name = "shared_library",
    srcs = [
        ":liblinked.so",
        "//services/client:shared_library",
    ],
    outs = ["libweighpoint_rank.so"],
    cmd = "$(location beside_torch) $(location :liblinked.so) $(RULEDIR)",
    tools = ["beside_torch"],
    visibility = ["//visibility:public"],
)
