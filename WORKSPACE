workspace(name = "weighpoint")

# Bazel's own tools load these three, and would otherwise download them.
local_repository(
    name = "rules_cc",
    path = "tools/stand_ins/rules_cc",
)

local_repository(
    name = "rules_python",
    path = "tools/stand_ins/rules_python",
)

local_repository(
    name = "bazel_skylib",
    path = "tools/stand_ins/bazel_skylib",
)

load("//tools:environment.bzl", "conda_environment")

conda_environment(name = "env")

load("//tools:cuda_toolkit.bzl", "cuda_toolkit")

cuda_toolkit(name = "cuda")
