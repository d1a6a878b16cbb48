package(default_visibility = [
    "//services/cli:__pkg__",
    "//services/hosted:__pkg__",
    "//services/report:__pkg__",
    "//services/worker:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "module",
    srcs = [
        "balance.c",
        "partition.c",
    ],
    hdrs = [
        "balance.h",
        "module.h",
        "partition.h",
        "workload.h",
    ],
    deps = [
        "//kernels:device",
        "//services/base",
    ],
)

cc_library(
    name = "schedule",
    srcs = ["schedule.c"],
    hdrs = ["schedule.h"],
    deps = ["//services/base"],
)

cc_library(
    name = "sampler",
    srcs = ["sampler.c"],
    hdrs = ["sampler.h"],
    deps = [
        ":module",
        "//services/base",
    ],
)

cc_library(
    name = "job",
    srcs = glob([
        "job*.c",
        "yaml*.c",
    ]),
    hdrs = glob([
        "job*.h",
        "yaml*.h",
    ]),
    deps = [
        ":metrics",
        ":sampler",
        ":schedule",
        "//kernels/update",
        "//services/base",
        "//services/worker/data",
        "//services/worker/models",
        "@env//:yaml",
    ],
)

cc_library(
    name = "metrics",
    srcs = glob([
        "drafts*.c",
        "event_file*.c",
        "events*.c",
        "metrics*.c",
        "patience*.c",
        "progress*.c",
        "statistics*.c",
        "step_file*.c",
        "tensorboard*.c",
        "trace*.c",
        "vitals*.c",
    ]),
    hdrs = glob([
        "drafts*.h",
        "event_file*.h",
        "events*.h",
        "metrics*.h",
        "patience*.h",
        "progress*.h",
        "statistics*.h",
        "step_file*.h",
        "tensorboard*.h",
        "trace*.h",
        "vitals*.h",
    ]),
    deps = [
        "//proto",
        "//services/base",
    ],
)

cc_library(
    name = "worker",
    srcs = [
        "chain.c",
        "chain.h",
        "commits.c",
        "creation.c",
        "creation.h",
        "crew.c",
        "drain.c",
        "duty.c",
        "duty.h",
        "fallback.c",
        "fallback.h",
        "fetcher.c",
        "fetcher.h",
        "gap.c",
        "gap.h",
        "joining.c",
        "joining.h",
        "journal.c",
        "journal.h",
        "link.c",
        "link.h",
        "lookout.c",
        "lookout.h",
        "mirror.c",
        "mirror.h",
        "mix.c",
        "mix.h",
        "passage.c",
        "recut.c",
        "recut.h",
        "regroup.c",
        "regroup.h",
        "reporter.c",
        "reporter.h",
        "resume.c",
        "resume.h",
        "retention.c",
        "route.c",
        "route.h",
        "route_setup.c",
        "route_setup.h",
        "routes.c",
        "site.h",
        "stage.c",
        "stage.h",
        "states.c",
        "states.h",
        "step_calls.c",
        "step_calls.h",
        "stepper.c",
        "stepper.h",
        "stored_job.c",
        "stored_job.h",
        "survey.c",
        "tally.c",
        "tally.h",
        "team.c",
        "trail.c",
        "worker.c",
    ],
    hdrs = [
        "commits.h",
        "crew.h",
        "drain.h",
        "passage.h",
        "retention.h",
        "routes.h",
        "setbacks.h",
        "survey.h",
        "team.h",
        "trail.h",
        "worker.h",
    ],
    deps = [
        ":device_choice",
        ":job",
        ":metrics",
        ":module",
        ":schedule",
        "//kernels:device",
        "//kernels/update",
        "//proto",
        "//services/base",
        "//services/client",
        "//services/rpc",
        "@env//:openssl",
    ],
)

cc_library(
    name = "native",
    srcs = glob(["native*.c"]),
    hdrs = glob(["native*.h"]),
    deps = [
        ":devices",
        ":job",
        ":module",
        "//services/base",
        "//services/worker/data",
        "//services/worker/models",
    ],
)

cc_library(
    name = "device_choice",
    srcs = ["device_choice.c"],
    hdrs = ["device_choice.h"],
    deps = [
        ":job",
        ":module",
    ],
)

cc_library(
    name = "devices",
    srcs = ["devices.c"],
    hdrs = ["devices.h"],
    deps = [
        ":device_choice",
        "//kernels/cpu",
        "//kernels/cuda",
    ],
)

cc_library(
    name = "generator",
    srcs = ["generator.c"],
    hdrs = ["generator.h"],
    deps = [
        ":devices",
        ":job",
        "//services/base",
        "//services/worker/data",
        "//services/worker/models",
    ],
)
