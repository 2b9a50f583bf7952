"""Sends a workload through a backend under a load, and records what happens.

The timing rules:

1. One clock stamps everything. A backend says what arrived, and nothing that it says late changes an outcome.
2. The event loop only sends, receives and decodes. Background threads make prompts, count, write and report.
3. Deadlines are absolute, so lateness never accumulates, and it is recorded as ``send_lag``.
4. Every request that fell due gets exactly one record, however the run ends.
"""
