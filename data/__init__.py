"""The built-in tasks: a folder each, with a task file and its splits."""
