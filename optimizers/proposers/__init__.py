"""Where a step's candidate examples and instructions come from."""
