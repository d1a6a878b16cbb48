"""Exposes the CUDA Toolkit as @cuda, or the reason why there is none.

@cuda//:toolkit.bzl defines CUDA_FOUND and CUDA_MAJOR. @cuda//:toolkit defines a C string, either
CUDA_TOOLKIT_LIBRARIES (a folder) or CUDA_TOOLKIT_MISSING (the reason). With a toolkit there are
also @cuda//:nvcc, @cuda//:headers and @cuda//:runtime.
"""

_BUILD_ALWAYS = """
package(default_visibility = ["@//kernels/cuda:__pkg__", "@//tests:__subpackages__"])

cc_library(name = "toolkit", srcs = ["toolkit.c"])
"""

_BUILD_WITH_TOOLKIT = """
exports_files(["nvcc"])

cc_library(
    name = "headers",
    hdrs = glob(["include/*.h", "include/*.hpp", "include/crt/**", "include/nv/**"]),
    includes = ["include"],
)

cc_library(
    name = "runtime",
    srcs = ["libcudart_static.a"],
    linkopts = ["-ldl", "-lrt", "-pthread"],
    deps = [":headers"],
)
"""

# The version is in the script so that a new toolkit at the same place rebuilds the kernels.
_NVCC = """#!/bin/sh
# {version}
exec '{nvcc}' --compiler-bindir '{compiler}' "$@"
"""

def _folder_with(home, folders, name):
    for prefix in ["", "targets/x86_64-linux/"]:
        for folder in folders:
            candidate = home.get_child(prefix + folder)
            if candidate.get_child(name).exists:
                return candidate
    return None

def _expose(context):
    """Links the toolkit into the repository.

    Args:
      context: the repository's context.

    Returns:
      (the folder of its libraries, None), or (None, why it cannot be used).
    """
    environment = context.os.environ
    if environment.get("WEIGHPOINT_CUDA") == "0":
        return None, "WEIGHPOINT_CUDA was 0"
    home = environment.get("CUDA_HOME")
    nvcc = context.path(home + "/bin/nvcc") if home else context.which("nvcc")
    if not nvcc:
        return None, "CUDA_HOME was not set and nvcc was not on PATH"
    if not nvcc.exists:
        return None, "CUDA_HOME (%s) had no bin/nvcc" % home

    home = context.path(home) if home else nvcc.realpath.dirname.dirname
    headers = _folder_with(home, ["include"], "cublasLt.h")
    libraries = _folder_with(home, ["lib64", "lib"], "libcudart_static.a")
    if not headers or not libraries:
        return None, "the toolkit in %s had no %s" % (home, "libcudart_static.a" if headers else "cublasLt.h")

    version = context.execute([nvcc, "--version"]).stdout.strip().split("\n")[-1]
    compiler = environment.get("WEIGHPOINT_ENV", "") + "/bin/g++"
    context.file("nvcc", _NVCC.format(version = version, nvcc = nvcc.realpath, compiler = compiler))
    if context.execute(["./nvcc", "-E", "-x", "cu", "/dev/null", "-o", "/dev/null"]).return_code:
        return None, "%s did not work with %s; CUDA 12.8 or later is needed" % (nvcc, compiler)

    context.symlink(headers, "include")
    context.symlink(libraries.get_child("libcudart_static.a"), "libcudart_static.a")
    return str(libraries), None

def _cuda_toolkit(context):
    libraries, problem = _expose(context)
    symbol = "CUDA_TOOLKIT_MISSING" if problem else "CUDA_TOOLKIT_LIBRARIES"
    context.file("toolkit.c", "const char %s[] = %r;\n" % (symbol, problem or libraries))
    major = "" if problem else context.execute(["./nvcc", "--version"]).stdout.split("release ")[1].split(".")[0]
    context.file("toolkit.bzl", "CUDA_FOUND = %r\nCUDA_MAJOR = %r\n" % (not problem, major))
    context.file("BUILD", _BUILD_ALWAYS + ("" if problem else _BUILD_WITH_TOOLKIT))

cuda_toolkit = repository_rule(
    implementation = _cuda_toolkit,
    environ = ["CUDA_HOME", "PATH", "WEIGHPOINT_CUDA", "WEIGHPOINT_ENV"],
    local = True,
)
