"""Auditing a question bank: wrong keys, giveaways and duplicates. See docs/auditing.md."""
