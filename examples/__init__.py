"""Programs that use batonpass from outside."""
