"""The DSPy signature of each step. `derive.py` builds them from the task's own inputs and outputs."""

from redraft.signatures.critique import critique_signature
from redraft.signatures.draft import draft_signature
from redraft.signatures.refine import refine_signature

__all__ = ["critique_signature", "draft_signature", "refine_signature"]
