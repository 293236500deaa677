"""`batonpass eval`: today's agents on cases whose right answer somebody has given."""
