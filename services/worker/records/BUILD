JOURNAL = glob([
    "journal.*",
    "mix.*",
])

cc_library(
    name = "records",
    srcs = glob(
        ["*.c"],
        exclude = JOURNAL,
    ),
    hdrs = glob(
        ["*.h"],
        exclude = JOURNAL,
    ),
    visibility = [
        "//services/cli:__pkg__",
        "//services/report:__pkg__",
        "//services/worker:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//proto",
        "//services/base",
    ],
)

# Apart, since it reads the job, which has a rule of patience.h in it.
cc_library(
    name = "journal",
    srcs = [
        "journal.c",
        "mix.c",
    ],
    hdrs = [
        "journal.h",
        "mix.h",
    ],
    visibility = [
        "//services/worker:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":records",
        "//services/base",
        "//services/worker:sampler",
        "//services/worker/job",
    ],
)
