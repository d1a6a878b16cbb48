cc_library(
    name = "storage",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = ["store.h"],
    ),
    hdrs = ["store.h"],
    visibility = [
        "//services/parameter:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//services/base",
        "@env//:rocksdb",
        "@env//:xxhash",
    ],
)
