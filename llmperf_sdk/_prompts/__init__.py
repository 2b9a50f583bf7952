"""Generates prompts of exact lengths, and counts their tokens."""
