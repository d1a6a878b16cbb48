"""Compiles CUDA sources with the toolkit in @cuda."""

load("@cuda//:toolkit.bzl", "CUDA_FOUND")

_FLAGS = [
    "--compile",
    "--std=c++17",
    "-O2",
    "--include-path=.",
    "--Werror=all-warnings",
    "--compiler-options=-fPIC,-fvisibility=hidden,-fno-exceptions,-fno-threadsafe-statics,-Wall",
    # One pass of the front end serves all three. Later GPUs compile the PTX when they load it.
    "--gpu-architecture=compute_80",
    "--gpu-code=sm_80,sm_90,compute_80",
]

# The processor's arithmetic in kernels/update: no fused products, and denormals taken as zero.
_EXACT_FLAGS = ["--fmad=false", "--ftz=true", "--prec-div=true", "--prec-sqrt=true"]

def _compile(context):
    headers = [dependency[CcInfo].compilation_context.headers for dependency in context.attr.deps]
    objects = []
    for source in context.files.srcs:
        output = context.actions.declare_file(source.basename + ".pic.o")
        context.actions.run(
            executable = context.file._nvcc,
            arguments = _FLAGS + (_EXACT_FLAGS if context.attr.exact else []) + [source.path, "-o", output.path],
            inputs = depset([source] + context.files.hdrs, transitive = headers),
            outputs = [output],
            use_default_shell_env = True,
            mnemonic = "CudaCompile",
            progress_message = "Compiling %{input}",
        )
        objects.append(output)
    return [DefaultInfo(files = depset(objects))]

_cuda_objects = rule(
    implementation = _compile,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "exact": attr.bool(),
        "hdrs": attr.label_list(allow_files = [".cuh", ".h"]),
        "srcs": attr.label_list(allow_files = [".cu"]),
        "_nvcc": attr.label(default = "@cuda//:nvcc", allow_single_file = True),
    },
)

def cuda_objects(name, **kwargs):
    """Object files for the `srcs` of a cc_library that depends on @cuda//:runtime.

    Without a toolkit there is no such target.

    Args:
      name: the target's name.
      **kwargs: `srcs`, their private `hdrs`, `deps` for further headers, and `exact`.
    """
    if CUDA_FOUND:
        _cuda_objects(name = name, **kwargs)
