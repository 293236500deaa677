"""The worker plugin, and the chores that run beside it."""
