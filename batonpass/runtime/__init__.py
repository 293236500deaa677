"""The machine on Temporal: its workflow, the activities behind that, and the worker plugin."""
