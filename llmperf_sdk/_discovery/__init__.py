"""Finds out all that a run needs from a URL."""
