"""Operating system facilities: capacity, the process tree and its usage, and the C heap."""
