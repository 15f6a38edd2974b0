"""Searches over a recipe's settings."""
