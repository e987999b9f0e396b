"""How scores change with the knobs."""
