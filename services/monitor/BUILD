# Apart from services/base, so that the client library needs no HTTP server.
cc_library(
    name = "monitor",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = ["//services/cli:__pkg__"],
    deps = [
        "//services/base",
        "//services/rpc",
        "@env//:microhttpd",
    ],
)
