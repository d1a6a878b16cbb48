"""Generates protobuf-c code."""

# protobuf-c spells the package out in every name. Its option for a shorter prefix would make each
# .proto import a file that stock clients lack, so the prefix is shortened after generation.
_SHORTEN = "s/Weighpoint__V1__/Pb/g; s/weighpoint__v1__/pb_/g; s/WEIGHPOINT__V1__/PB_/g"

def c_proto_library(name, srcs, **kwargs):
    """A cc_library of the messages in `srcs`, which may import each other.

    Args:
      name: the library's name.
      srcs: .proto files of this package.
      **kwargs: passed to the cc_library.
    """
    stems = [source.removesuffix(".proto") for source in srcs]
    sources = [stem + ".pb-c.c" for stem in stems]
    headers = [stem + ".pb-c.h" for stem in stems]
    native.genrule(
        name = name + "_generate",
        srcs = srcs,
        outs = sources + headers,
        cmd = "$(location @env//:protoc) --plugin=protoc-gen-c=$(location @env//:protoc-gen-c) " +
              "--c_out=$(GENDIR) $(SRCS) && sed -i '%s' $(OUTS)" % _SHORTEN,
        tools = ["@env//:protoc", "@env//:protoc-gen-c"],
    )
    native.cc_library(name = name, srcs = sources, hdrs = headers, deps = ["@env//:protobuf_c"], **kwargs)
