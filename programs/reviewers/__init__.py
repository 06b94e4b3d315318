"""Reviewers, which read an attempt and return findings."""
