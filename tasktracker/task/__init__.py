"""Map and reduce tasks, with their record readers and writers."""
