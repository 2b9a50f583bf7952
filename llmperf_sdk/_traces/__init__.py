"""Recorded traffic. Each format's reader gives sessions of steps, which are fitted and become requests."""
