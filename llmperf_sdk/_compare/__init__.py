"""Compares runs: which differences are real, and whether the runs are comparable."""
