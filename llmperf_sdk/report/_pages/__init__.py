"""What the page of each kind of subject holds: its words, tables and choice of plots."""
