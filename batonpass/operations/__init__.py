"""Running batonpass in production: metrics, health, backups, pruning and moving the store."""
