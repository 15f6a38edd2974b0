"""The data sets that mcreason knows by name."""
