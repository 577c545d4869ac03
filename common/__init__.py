"""Code shared by clients and daemons: configuration, cluster discovery, gRPC and durable storage.

Nothing here imports a client or a daemon. Every command loads part of this package, so a slow
import that few callers need is made inside the function that uses it.
"""
