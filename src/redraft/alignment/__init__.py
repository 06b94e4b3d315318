"""Tuning a judge to people's ratings."""
