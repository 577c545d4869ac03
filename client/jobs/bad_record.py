"""Formats the record that made a task fail, for the log, the web UI and exceptions."""

from ...protos.generated.task_pb2 import BadRecord, RecordExcerpt


def list_bad_record_details(report: BadRecord) -> list[tuple[str, str]]:
    """Return the label and the one-line text of each fact in `report`."""
    first, last = report.first, report.last
    details = []
    if report.kind == BadRecord.RECORD:
        details = [("Bad record", format_location(first)), ("Its content", format_content(first))]
    elif report.kind == BadRecord.KEY:
        details = [("Bad key", format_content(first))]
    elif report.kind == BadRecord.RANGE and first.uri:
        details = [("Input range", f"{format_location(first)} to {format_location(last)}")]
    elif report.kind == BadRecord.RANGE:
        details = [("Key range", f"{format_content(first)} to {format_content(last)}")]
    return [*details, ("Note", report.note)] if report.note else details


def format_content(excerpt: RecordExcerpt) -> str:
    """Return the content of `excerpt` as one printable line, with its length if it is truncated."""
    text = _escape_text(excerpt.content.decode(errors="backslashreplace")) or "(empty)"
    return f"{text}... ({excerpt.length:,} bytes in all)" if excerpt.is_truncated else text


def format_location(excerpt: RecordExcerpt) -> str:
    """Return the file of `excerpt` and its number there, such as `line 7 of URI`."""
    file = f"the member {excerpt.member} of {excerpt.uri}" if excerpt.member else excerpt.uri
    position = f"{excerpt.unit} {excerpt.number}" if excerpt.number else f"a {excerpt.unit}"
    return f"{position} of {_escape_text(file)}"


def _escape_text(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
