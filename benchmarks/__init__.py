"""Measurements against the targets in docs/benchmarks.md. Run each as `python -m benchmarks.NAME`."""
