"""Rehearsing in this process: the engine and its activities, with no worker, no effect and nothing
stored.
"""
