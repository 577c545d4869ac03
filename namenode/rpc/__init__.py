"""The NameNode's gRPC services, for clients, DataNodes and administrators.

The .proto files document each method. Every method is safe to retry. An `UnreachableError` makes
the client retry, and its text is appended to a sentence that names the NameNode.
"""
