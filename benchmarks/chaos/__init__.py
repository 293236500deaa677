"""Runs under faults, with real processes: `python -m benchmarks.chaos`."""
