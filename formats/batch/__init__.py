"""Columnar batches of records."""
