"""Exposes the CUDA Toolkit as @cuda."""

def _cuda_toolkit(context):
    context.file("BUILD", "")

cuda_toolkit = repository_rule(implementation = _cuda_toolkit, local = True)
