"""Mail: a run as a thread, and people who answer it."""
