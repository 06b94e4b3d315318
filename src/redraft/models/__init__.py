"""From a model name to metered calls: engines, the prompt format, caps and the journal."""
