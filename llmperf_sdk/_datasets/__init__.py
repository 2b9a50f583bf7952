"""Workloads from files: the user's own prompts, and traces of real traffic."""
