"""Runs every GPU test and benchmark. It needs only Python; see docs/gpu-testing.md."""
