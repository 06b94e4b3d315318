"""Tuning a program on train and dev rows. Start with `critique.py`."""
