"""The Python API. Each command is one of these functions and a way to show its result."""
