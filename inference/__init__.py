"""Saved models at work: answers, scores, answer sheets and explanations."""
