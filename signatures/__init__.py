"""What each step is asked. Every signature is derived from the task's own: see `derive.py`."""

from redraft.signatures.critique import critique_signature
from redraft.signatures.draft import draft_signature
from redraft.signatures.refine import refine_signature

__all__ = ["critique_signature", "draft_signature", "refine_signature"]
