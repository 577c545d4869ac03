"""The exception for invalid input, and the limit on a record's size."""

MAX_RECORD_BYTES = 64 << 20


class FormatError(ValueError):
    """Invalid data. The message has the cause and the fix, and the caller adds the file name."""
