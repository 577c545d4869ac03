"""Real clusters for tests, and fault injection for their daemons."""
