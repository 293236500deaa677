"""States, plans, checkpoints and transitions. Nothing here does I/O, reads a clock or knows Temporal."""
