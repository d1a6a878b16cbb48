"""The rule for C tests."""

def c_test(name, deps = [], srcs = [], size = "small", **kwargs):
    """A cmocka test built from NAME.c and `srcs`."""
    native.cc_test(
        name = name,
        srcs = [name + ".c"] + srcs,
        size = size,
        deps = deps + ["//tests/support"],
        **kwargs
    )
