package(default_visibility = ["//visibility:public"])

cc_library(
    name = "base",
    srcs = [
        "address.c",
        "buffer.c",
        "files.c",
        "keys.c",
        "layout.c",
        "log.c",
        "machine.c",
        "memory.c",
        "page.c",
        "pool.c",
        "status.c",
    ],
    hdrs = [
        "address.h",
        "buffer.h",
        "clock.h",
        "dtype.h",
        "fault.h",
        "feed.h",
        "files.h",
        "keys.h",
        "layout.h",
        "local_socket.h",
        "log.h",
        "machine.h",
        "memory.h",
        "meter.h",
        "page.h",
        "pool.h",
        "random.h",
        "status.h",
        "thread.h",
        "units.h",
    ],
    linkopts = [
        "-lm",
        "-pthread",
    ],
    deps = ["@env//:jansson"],
)

cc_library(
    name = "safetensors",
    srcs = [
        "safetensors_format.h",
        "safetensors_read.c",
        "safetensors_write.c",
    ],
    hdrs = ["safetensors.h"],
    deps = [":base"],
)

cc_library(
    name = "deferred",
    srcs = ["deferred.c"],
    hdrs = ["deferred.h"],
    linkopts = ["-ldl"],
    deps = [":base"],
)
