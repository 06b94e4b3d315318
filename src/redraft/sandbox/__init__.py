"""Running model-written Python in a confined subprocess. docs/sandbox.md says exactly what is enforced."""
