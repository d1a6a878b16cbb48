load("//tools:test.bzl", "c_test")

WITH_MODELS = [
    "overlap_test.c",
    "passage_test.c",
]

[c_test(
    name = source[:-2],
    deps = [
        "//services/worker:job",
        "//services/worker:metrics",
        "//services/worker:sampler",
        "//services/worker:schedule",
    ],
) for source in glob(
    ["*_test.c"],
    exclude = WITH_MODELS,
)]

[c_test(
    name = source[:-2],
    deps = [
        "//services/worker",
        "//tests/services/worker/models:fixtures",
    ],
) for source in WITH_MODELS]
