exports_files(["pyproject.toml"])

alias(
    name = "weighpoint",
    actual = "//services/cli:weighpoint",
)

# What tools/package packs.
filegroup(
    name = "packaged",
    srcs = [
        ":weighpoint",
        "//services/client:libweighpoint_numpy.so",
        "//services/client:shared_library",
        "//services/client:weighpoint.pc",
        "//services/hosted:shared_library",
    ],
)
