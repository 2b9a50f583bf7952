"""A series of like runs over time: where a metric changed, and a gate for the newest run."""
