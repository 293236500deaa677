"""The same four-agent job in five engines: `python -m benchmarks.speed`."""
