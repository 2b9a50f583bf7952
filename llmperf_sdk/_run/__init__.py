"""Starts a run, and hands over its result."""
