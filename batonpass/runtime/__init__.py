"""The machine on Temporal: the workflow that drives it, the activities behind it, and the worker
plugin.
"""
