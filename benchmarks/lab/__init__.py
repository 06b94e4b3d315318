"""The replay lab: record a model's attempts once, then try policies and searches on them with no model call."""
