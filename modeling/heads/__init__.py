"""Heads: from the encoder's token vectors to one score for each option."""
