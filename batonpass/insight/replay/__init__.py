"""`batonpass replay`: today's agents on the turns of past runs."""
