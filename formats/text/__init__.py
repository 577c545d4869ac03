"""Text input formats: lines, key-value lines and XML records."""
