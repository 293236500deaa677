"""The same work in batonpass and its peers: `python -m benchmarks.speed [--against COMMIT] [ENGINE ...]`."""
