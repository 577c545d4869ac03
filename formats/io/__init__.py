"""Buffered reading of streams and of input splits."""
