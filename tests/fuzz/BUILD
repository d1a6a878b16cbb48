"""Each NAME_fuzz.c is a test that replays seeds/NAME, and under tools/fuzz a libFuzzer program."""

TARGETS = {
    "config": ["//services/worker/models"],
    "job": ["//services/worker/job"],
    "record": ["//services/parameter"],
    "request": [
        "//services/client",
        "//services/parameter",
    ],
    "safetensors": ["//services/base:safetensors"],
    "tokens": [
        "//services/worker/data",
        "@env//:xxhash",
    ],
    "wire": ["//services/rpc"],
}

cc_library(
    name = "input",
    testonly = True,
    srcs = ["input.c"],
    hdrs = ["input.h"],
    deps = [
        "//proto",
        "//tests/support",
    ],
)

[cc_test(
    name = name + "_test",
    size = "small",
    srcs = [
        "replay.c",
        name + "_fuzz.c",
    ],
    args = ["$(rootpaths :%s_seeds)" % name],
    data = [name + "_seeds"],
    deps = deps + [":input"],
) for name, deps in TARGETS.items()]

[filegroup(
    name = name + "_seeds",
    srcs = glob(["seeds/%s/*" % name]),
) for name in TARGETS]

[cc_binary(
    name = name + "_fuzz",
    testonly = True,
    srcs = [name + "_fuzz.c"],
    linkopts = ["-fsanitize=fuzzer"],
    tags = ["manual"],
    deps = deps + [":input"],
) for name, deps in TARGETS.items()]
