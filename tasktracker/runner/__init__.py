"""The runner processes that execute attempts, and their fork server."""
