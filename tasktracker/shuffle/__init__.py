"""The shuffle: buffering, spilling, fetching and merging map outputs."""
