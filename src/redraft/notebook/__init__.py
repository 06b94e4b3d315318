"""Views of results for Python prompts and notebooks: a line of text, HTML, and rows for a DataFrame."""
