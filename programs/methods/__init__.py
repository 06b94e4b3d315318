"""The methods related to Self-Refine, with one file for each."""
