"""What each step is asked. A task's words go into the instructions, its inputs into one field."""

from redraft.signatures.critique import critique_signature
from redraft.signatures.draft import draft_signature
from redraft.signatures.refine import refine_signature

__all__ = ["critique_signature", "draft_signature", "refine_signature"]
