"""Splits one plan over several processes, and merges their records."""
