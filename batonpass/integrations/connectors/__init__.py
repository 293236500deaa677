"""Outside services, each turned on by its settings."""
