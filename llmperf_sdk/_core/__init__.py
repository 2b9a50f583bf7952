"""What one run needs. It imports nothing from the rest of the SDK."""
