"""Lays results out as typed columns, for exports and for pandas."""
