"""Pure functions that read a model's reply. Each takes linear time."""

from redraft.core.replies.json_values import json_in
from redraft.core.replies.thinking import without_thinking

__all__ = ["json_in", "without_thinking"]
