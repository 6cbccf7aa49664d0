"""Benchmarks. From a checkout: `python -m benchmarks --help`."""
