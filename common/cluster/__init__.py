"""Locating a cluster: addresses, credentials, the home directory and lock files."""
