"""Searches, studies and comparisons of runs."""
