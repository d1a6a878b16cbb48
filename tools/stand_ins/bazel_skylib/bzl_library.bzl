"""Accepts the declarations in Bazel's own tools, which nothing here builds."""

def bzl_library(**_kwargs):
    pass
