"""Benchmarks that run the product beside its peers. See `./run bench --help`."""
