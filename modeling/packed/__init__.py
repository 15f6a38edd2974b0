"""The fast encoder path."""
