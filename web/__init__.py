"""The web gateway: one HTTP server for the web UI, Prometheus metrics and WebHDFS.

The gateway is a client of the NameNode and the JobTracker, and stores no cluster state. `main`
binds the ports, and imports `app` on the first connection. The event loop only parses and
authenticates requests. Handlers make blocking RPCs, so they run on worker threads.

Each interface has its own credential: the pages key or a job's key for `ui`, the metrics key for
`metrics`, and the cluster token or a token derived from it for `webhdfs`.
"""
