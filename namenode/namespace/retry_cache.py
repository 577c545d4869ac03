"""The ids of the requests already applied, so that a retried request is applied only once."""

from ...common.storage.database import Connection
from .inodes import get_time_ms

RETENTION_MS = 3600_000
MIN_RETAINED_REQUESTS = 10_000  # Kept whatever their age, because the clock may have jumped.


def record_request(db: Connection, request_id: bytes) -> bool:
    """Record `request_id`, and return whether it is new. Every 1,000th call evicts old ids."""
    now_ms = get_time_ms()
    db.execute("INSERT OR IGNORE INTO requests VALUES (NULL, ?, ?)", (request_id, now_ms))
    is_new, number = bool(db.changes()), db.last_insert_rowid()
    if is_new and number % 1000 == 0:
        db.execute(
            """DELETE FROM requests WHERE at_ms < ? AND number IN
            (SELECT number FROM requests WHERE number < ? ORDER BY number LIMIT 2000)""",
            (now_ms - RETENTION_MS, number - MIN_RETAINED_REQUESTS),
        )
    return is_new
