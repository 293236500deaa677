"""Whether a preference survives four agents, on PrefEval: `python -m benchmarks.prefeval FOLDER`."""
