"""Tasks: what to write, how it is checked and scored, and the rows to learn from."""
