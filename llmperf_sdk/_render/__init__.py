"""Shows figures and results as text and HTML."""
