"""Shipped recipes, and accelerate and DeepSpeed files."""
