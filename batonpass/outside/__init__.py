"""What all dealings with outside services share: the relay from the outbox, and HTTP."""
