"""Durable local storage: SQLite databases and atomically written files."""
