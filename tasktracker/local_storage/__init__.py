"""A worker's local files: map outputs and the distributed cache."""
