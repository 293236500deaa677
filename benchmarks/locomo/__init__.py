"""Evidence recall on LoCoMo (Maharana et al. 2024): `python -m benchmarks.locomo FOLDER`."""
