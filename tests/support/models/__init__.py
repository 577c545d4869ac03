"""Reference models that give the expected results."""
