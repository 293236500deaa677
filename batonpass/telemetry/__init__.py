"""What a process logs, counts and traces as it works."""
