load("//tools:test.bzl", "c_test")

[c_test(name = source[:-2]) for source in glob(["*_test.c"])]
