"""Workloads that are made of other workloads."""
