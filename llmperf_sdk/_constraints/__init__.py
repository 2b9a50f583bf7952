"""Constrained output: compiling a constraint, and checking replies against it."""
