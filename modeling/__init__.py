"""All that it takes to answer a question."""
