"""Running programs on rows, and saying how sure a score or a difference is."""
