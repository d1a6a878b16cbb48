load("//tools:version.bzl", "with_version")

cc_library(
    name = "client",
    srcs = [
        "client.c",
        "reading.c",
    ],
    hdrs = [
        "client.h",
        "reading.h",
    ],
    visibility = [
        "//services/cli:__pkg__",
        "//services/client:__subpackages__",
        "//services/worker:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//proto",
        "//proto:modules",
        "//services/base",
        "//services/rpc",
    ],
)

exports_files(["exports.lds"])

cc_library(
    name = "header",
    hdrs = ["weighpoint.h"],
    includes = ["."],
    visibility = ["//services/hosted:__pkg__"],
)

cc_library(
    name = "library",
    srcs = glob(["library/*"]),
    hdrs = ["weighpoint.h"],
    linkopts = ["-ldl"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":client",
        "//kernels/update:arrays",
        "//proto",
        "//services/base",
        "//services/rpc",
    ],
    alwayslink = True,
)

cc_binary(
    name = "liblinked.so",
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,-z,nodelete",  # its threads and fork handlers outlive a dlclose
    ],
    linkshared = True,
    deps = [
        "exports.lds",
        ":library",
    ],
)

genrule(
    name = "shared_library",
    srcs = [":liblinked.so"],
    outs = [
        "libweighpoint.so",
        "private/libweighpoint_cxx.so",
        "private/libweighpoint_grpc.so",
        "private/libweighpoint_re2.so",
    ],
    cmd = "$(location private_grpc) $< $(RULEDIR)",
    tools = ["private_grpc"],
    visibility = ["//visibility:public"],
)

# The Python process that loads it supplies the functions that it calls.
cc_binary(
    name = "libweighpoint_numpy.so",
    srcs = [
        "numpy_arrays.c",
        "weighpoint.h",
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
)

# With these beside the library, its folder in Bazel's output tree serves as a PKG_CONFIG_PATH.
genrule(
    name = "included_header",
    srcs = ["weighpoint.h"],
    outs = ["include/weighpoint.h"],
    cmd = "cp $< $@",
)

with_version(
    name = "pkg_config",
    src = "weighpoint.pc.in",
    out = "weighpoint.pc",
    visibility = ["//:__pkg__"],
)
