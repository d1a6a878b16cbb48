cc_library(
    name = "client",
    srcs = ["client.c"],
    hdrs = ["client.h"],
    visibility = [
        "//services/cli:__pkg__",
        "//services/client:__subpackages__",
        "//services/worker:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//proto",
        "//services/base",
        "//services/rpc",
    ],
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
    name = "libweighpoint.so",
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,-soname,libweighpoint.so",
        "-Wl,-z,nodelete",  # its threads and fork handlers outlive a dlclose
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [
        "exports.lds",
        ":library",
    ],
)

# With these beside the library, its folder in Bazel's output tree serves as a PKG_CONFIG_PATH.
genrule(
    name = "development_files",
    srcs = [
        "weighpoint.h",
        "weighpoint.pc.in",
    ],
    outs = [
        "include/weighpoint.h",
        "weighpoint.pc",
    ],
    cmd = "cp $(location weighpoint.h) $(location include/weighpoint.h) && " +
          "cp $(location weighpoint.pc.in) $(location weighpoint.pc)",
)
