"""Records, and everything that is a pure function of them: summary, findings, tables and the file."""
