"""gRPC channels and servers, and the errors that cross them."""
