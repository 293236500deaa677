"""What a worker counts and traces as it works."""
