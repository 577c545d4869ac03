"""Built-in replacements for Hadoop's Java mappers and reducers."""
