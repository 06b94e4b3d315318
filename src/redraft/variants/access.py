"""Being renamed to `model_options`."""

from redraft.variants.model_options import ModelOptions as Access

__all__ = ["Access"]
