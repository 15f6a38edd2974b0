"""All that it takes to make a model."""
