load("//tools:test.bzl", "c_test")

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
    exclude = ["passage_test.c"],
)]

c_test(
    name = "passage_test",
    deps = [
        "//services/worker",
        "//tests/services/worker/models:fixtures",
    ],
)
