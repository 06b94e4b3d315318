"""The types that every other part shares. Nothing here imports DSPy."""
