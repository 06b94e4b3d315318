"""The methods, as DSPy modules, with their steps, reviewers and settings."""
