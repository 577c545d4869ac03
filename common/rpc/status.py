"""The error of a call that failed outside gRPC: in the proxy, or for lack of an active master."""

from typing import Any

import grpc


class StatusError(grpc.RpcError):
    """A failed call. Its `args` are the status code, the details and the trailing metadata."""

    def code(self) -> Any:
        return self.args[0]

    def details(self) -> Any:
        return self.args[1]

    def trailing_metadata(self) -> Any:
        return self.args[2]
