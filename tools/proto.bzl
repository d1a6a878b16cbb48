"""Generates protobuf-c code."""

# protobuf-c spells the package out in every name. Its option for a shorter prefix would make each
# .proto import a file that stock clients lack, so the prefix is shortened after generation.
_PREFIXES = ["Weighpoint__V1__", "Grpc__Health__V1__", "Grpc__Reflection__V1__"]
_SHORTEN = "; ".join(["s/%s/Pb/g; s/%s/pb_/g; s/%s/PB_/g" % (p, p.lower(), p.upper()) for p in _PREFIXES])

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

def c_descriptor_library(name, srcs, **kwargs):
    """NAME.h, in which the array NAME is a FileDescriptorSet of `srcs`, with their comments.

    Args:
      name: the library's name.
      srcs: .proto files of this package, with all that they import.
      **kwargs: passed to the cc_library.
    """
    native.genrule(
        name = name + "_generate",
        srcs = srcs,
        outs = [name + ".h"],
        cmd = "$(location @env//:protoc) --include_source_info --descriptor_set_out=$@.set $(SRCS) && " +
              "(echo 'static const unsigned char %s[] = {' && " % name +
              "od -An -v -tu1 $@.set | sed 's/[0-9]\\+/&,/g' && echo '};') > $@ && rm $@.set",
        tools = ["@env//:protoc"],
    )
    native.cc_library(name = name, hdrs = [name + ".h"], **kwargs)
