"""The outbox, as mirrors see it."""
