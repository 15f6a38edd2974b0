"""CEGI's evidence generators (section 4.1)."""
