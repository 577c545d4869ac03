"""The protocols on a streaming command's stdin and stdout."""
