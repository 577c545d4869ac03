"""The WebHDFS REST API.

`handler` authenticates a request and dispatches it to a function in an `*_operations` module, which
runs on a worker thread. Hadoop redirects data transfers to a DataNode. Here the redirect points
back to the gateway, with data=true and a token that authorizes only that request.
"""
