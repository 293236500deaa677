"""What a user writes, how it compiles to a plan, and how a run moves.

Nothing here does I/O or knows Temporal.
"""
