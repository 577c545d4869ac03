"""Configuration properties, with their names, defaults and limits."""
