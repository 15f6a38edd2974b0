"""Throughput and memory, with their baselines."""
