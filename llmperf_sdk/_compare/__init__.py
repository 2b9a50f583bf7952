"""Compares runs: which differences are real, and what makes two runs unlike."""
