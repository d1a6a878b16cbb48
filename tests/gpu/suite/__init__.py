"""Runs every GPU test and benchmark. It needs only Python's own library; see docs/gpu.md."""
