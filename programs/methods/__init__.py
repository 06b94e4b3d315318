"""The methods related to Self-Refine, one to a file."""
