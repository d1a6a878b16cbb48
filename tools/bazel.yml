# Bazel needs another gRPC than the project, so `./run` creates it apart, in .env/bazel.
name: weighpoint-bazel
channels:
  - conda-forge
dependencies:
  - bazel=7.7.1
