"""Training and measuring CEGI's evidence generators."""
