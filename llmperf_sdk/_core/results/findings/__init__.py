"""Reasons not to trust a run: their table, and the checks that find them in the records."""
