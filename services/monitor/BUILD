# Apart from services/base, so that the client library needs no HTTP server.
cc_library(
    name = "monitor",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = ["//services/cli:__pkg__"],
    deps = [
        "//services/base",
        "//services/base:deferred",
        "//services/rpc",
        "@env//:microhttpd",
    ],
)
