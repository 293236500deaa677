"""Running it in production: metrics, health, pruning and moving the store."""
