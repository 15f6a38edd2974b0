"""Studies: a table's variants over several seeds."""
