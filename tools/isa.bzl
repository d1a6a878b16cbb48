"""Builds sources written over kernels/vector once for each instruction set."""

# Keep in step with ISA_LIST in kernels/vector/isa.h.
_FLAGS = {
    "avx2": ["-mavx2", "-mfma", "-mf16c"],
    "avx512": ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma", "-mf16c"],
    "portable": [],
}

def isa_library(name, srcs, deps = [], copts = [], **kwargs):
    """A cc_library holding every variant of `srcs`, whose symbols are named with ISA_NAME().

    Args:
      name: the library's name.
      srcs: sources and their private headers.
      deps: what they depend on, besides the vector layer.
      copts: further compiler options.
      **kwargs: passed to the library that gathers the variants.
    """
    for isa, flags in _FLAGS.items():
        native.cc_library(
            name = "%s_%s" % (name, isa),
            srcs = srcs,
            copts = ["-O3", "-DISA_SUFFIX=" + isa] + flags + copts,
            deps = deps + ["//kernels/vector"],
        )
    native.cc_library(name = name, deps = [":%s_%s" % (name, isa) for isa in _FLAGS], **kwargs)
