"""Making sense of a user's table."""
