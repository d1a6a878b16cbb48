"""Exposes the libraries and tools of the conda-forge environment as @env."""

# Target: (libraries to link, the packages that may depend on it). One with none to link is loaded
# at run time, by services/base/deferred.h.
_LIBRARIES = {
    "cmocka": (["cmocka"], ["@//tests:__subpackages__"]),
    "grpc": (["grpc", "gpr"], ["@//services/rpc:__pkg__"]),
    "jansson": (["jansson"], ["//visibility:public"]),
    "microhttpd": ([], ["@//services/monitor:__pkg__"]),
    "onednn": ([], ["@//kernels/matrix:__pkg__"]),
    "openssl": (["crypto"], ["@//services/rpc:__pkg__", "@//services/worker/recovery:__pkg__"]),
    "protobuf_c": (["protobuf-c"], ["//visibility:public"]),
    "rocksdb": (["rocksdb"], ["@//storage:__pkg__", "@//tests/storage:__pkg__"]),
    "xxhash": (["xxhash"], ["//visibility:public"]),
    "yaml": (["yaml"], ["@//services/worker/job:__pkg__"]),
}

def _conda_environment(context):
    prefix = context.os.environ.get("WEIGHPOINT_ENV")
    if not prefix:
        fail("WEIGHPOINT_ENV is not set: call Bazel as `./run bazel ...`")
    context.symlink(prefix + "/bin/protoc", "protoc")
    context.symlink(prefix + "/bin/protoc-gen-c", "protoc-gen-c")

    # The environment's compiler already searches the environment's headers.
    search = ["-L%s/lib" % prefix, "-Wl,-rpath,%s/lib" % prefix]
    rules = ['exports_files(["protoc", "protoc-gen-c"])']
    for name, (libraries, visibility) in _LIBRARIES.items():
        options = search + ["-l" + library for library in libraries]
        rules.append("cc_library(name = %r, linkopts = %r, visibility = %r)" % (name, options, visibility))
    context.file("BUILD", "\n".join(rules) + "\n")

conda_environment = repository_rule(
    implementation = _conda_environment,
    environ = ["WEIGHPOINT_ENV"],
    local = True,
)
