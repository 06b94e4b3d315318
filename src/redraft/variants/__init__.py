"""A compiled program as one JSON file, and back."""
