"""Java's serialization, parsing and formatting of values."""
