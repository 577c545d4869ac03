"""Seeded simulators that drive the real state machines."""
