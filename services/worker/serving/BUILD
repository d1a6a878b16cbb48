package(default_visibility = [
    "//services/cli:__pkg__",
    "//services/hosted:__pkg__",
    "//tests:__subpackages__",
])

cc_library(
    name = "batcher",
    srcs = ["batcher.c"],
    hdrs = ["batcher.h"],
)

cc_library(
    name = "serving",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = [
            "batcher.*",
            "native_stage.*",
        ],
    ),
    hdrs = [
        "bundle.h",
        "serving.h",
    ],
    deps = [
        ":batcher",
        "//kernels/update:arrays",
        "//proto:modules",
        "//services/base",
        "//services/client",
        "//services/rpc",
        "//services/worker",
    ],
)

cc_library(
    name = "native_stage",
    srcs = ["native_stage.c"],
    hdrs = ["native_stage.h"],
    deps = [
        ":serving",
        "//services/worker:devices",
        "//services/worker/models",
    ],
)
