"""A run's transitions: pure functions of its plan and checkpoint.

No other code changes a checkpoint.
"""
